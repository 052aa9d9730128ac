"""How a program's settings and a config together configure the compiler, and what a release or a pipeline lacks."""

from dataclasses import dataclass
from typing import get_args

from ...strategies.constructs.features import CACHED, SUBCLASS_NAMES, features_of_steps
from ...strategies.ir.program import Flag, Program
from ...strategies.ir.text import blocks, function, indented
from ...strategies.ops import OPS
from .pipelines import BackendConfig
from .target import Build

_CONFIG: dict[Flag, tuple[str, str]] = {
    "trace_autograd_ops": ("_dynamo.config.trace_autograd_ops", "True"),
    "memory_budget_0": ("_functorch.config.activation_memory_budget", "0.0"),
    "memory_budget_half": ("_functorch.config.activation_memory_budget", "0.5"),
    "aggressive_recomputation": ("_functorch.config.aggressive_recomputation", "True"),
    "no_donated_buffers": ("_functorch.config.donated_buffer", "False"),
    "no_view_replay": ("_functorch.config.view_replay_for_aliased_outputs", "False"),
    "no_pattern_matcher": ("_inductor.config.pattern_matcher", "False"),
    "no_inplace_buffers": ("_inductor.config.inplace_buffers", "False"),
    "no_fusion": ("_inductor.config.max_fusion_size", "1"),
    "aggressive_fusion": ("_inductor.config.aggressive_fusion", "True"),
    "no_unrolled_reductions": ("_inductor.config.unroll_reductions_threshold", "1"),
}
# Without these Inductor differs from eager by design.
AS_IN_EAGER = {"random": "_inductor.config.fallback_random", "cast": "_inductor.config.emulate_precision_casts"}
_CACHE_KEY = "compiler.config.cache_key_tag"
_WARM_CACHE = {
    "_inductor.config.fx_graph_cache": "True",
    "_functorch.config.enable_autograd_cache": "True",
    # So that only this run's first call has filled it.
    _CACHE_KEY: "os.urandom(8).hex()",
}
_SINCE = dict.fromkeys(["trace_autograd_ops", *CACHED, "op:triton_kernel", "dtensor", "jagged"], (2, 11))
DEVICES = {"cpp": "cpu", "triton_cpu": "cpu", "cudagraphs": "cuda"}
_NOT_IN_SCRIPT = """
    checkpoint function saved_hooks hook module_hook module custom_op own_op graph_break branch random cast effect
    criterion func_grad vmap inner_backward outer_checkpoint dynamic warm_cache new_formula autotune_choice
"""
_BEYOND = {
    "torchscript": (
        *_NOT_IN_SCRIPT.split(),
        *SUBCLASS_NAMES,
        *get_args(Flag),
        *(f"op:{op.name}" for op in OPS.values() if "torchscript" in op.lacks),
    ),
    # By design a replay overwrites what an earlier one returned, and frees what it saved.
    "cudagraphs": (
        "optimizer_step",
        "per_output",
        "retain_graph",
        "create_graph",
        "outer_checkpoint",
        "thread",
        "eager_forward",
        "traced_forward",
    ),
}


@dataclass(frozen=True)
class SetUp:
    """Writes the source that compiles a model. The process under test, `check_model` and a repro all run this text."""

    backend: str | None
    # The backend of the model, if any. The graph that compiled autograd captures always gets `backend`.
    forward: str | None
    compiled_autograd: bool
    # Python expressions, by the path of a setting below `torch`.
    patches: dict[str, str]
    dynamic: bool = False
    cudagraphs: bool = False
    autotune_choice: int = 0

    @property
    def scripted(self) -> bool:
        return self.forward == "torchscript"

    @property
    def uses_disk_cache(self) -> bool:
        return _CACHE_KEY in self.patches

    def imports(self) -> list[str]:
        """The modules that the text names, besides torch."""
        modules = [f"torch.{path.rpartition('.')[0]}" for path in self.patches]
        if self.uses_disk_cache:
            modules.append("os")
        return [*modules, "inspect"] if self.scripted else modules

    def start(self) -> list[str]:
        return [] if self.scripted else [f"compiler = torch.compile({self._options(self.backend)})"]

    def compiled(self, model: str) -> str:
        if self.scripted:
            # Newer releases have no torch.jit.script. The source's names are looked up in the calling frame.
            return f"torch.jit.CompilationUnit(inspect.getsource({model})).{model}"
        if self.forward == self.backend:
            return f"compiler({model})"
        return f"torch.compile({model}, {self._options(self.forward)})" if self.forward else model

    def before_each_call(self) -> list[str]:
        # Or a backward that compiled autograd runs would be taken for the next step, and overwrite the outputs.
        return ["torch.compiler.cudagraph_mark_step_begin()"] if self.cudagraphs else []

    def around(self, lines: list[str]) -> list[str]:
        """The lines inside the contexts that configure the compiler."""
        if self.compiled_autograd:
            lines = ["with torch._dynamo.compiled_autograd._enable(compiler):", *indented(lines)]
        if self.autotune_choice:
            lines = [f"with autotuner_choosing({self.autotune_choice}):", *indented(lines)]
        for path, value in self.patches.items():
            module, _, name = path.rpartition(".")
            lines = [f"with torch.{module}.patch({name}={value}):", *indented(lines)]
        return lines

    def source(self) -> str:
        """Defines a generator that yields, inside those contexts, a function that compiles a model."""
        body = [*self.start(), *self.around([f"yield lambda model: {self.compiled('model')}"])]
        return blocks(f"import {', '.join(['torch', *self.imports()])}", function("set_up", [], body))

    def _options(self, backend: str | None) -> str:
        dynamic = ", dynamic=True" if self.dynamic else ""
        mode = ', mode="reduce-overhead"' if self.cudagraphs else ""
        return f'backend="{backend}"{dynamic}{mode}'


def set_up_for(program: Program, config: BackendConfig) -> SetUp:
    flags, held = program.settings.flags, set(features_of_steps(program.steps))
    patches = dict(_CONFIG[flag] for flag in flags if flag in _CONFIG)
    if config.decomposes:
        patches |= {path: "True" for feature, path in AS_IN_EAGER.items() if feature in held}
    if config.backend == "inductor" and not set(CACHED).isdisjoint(program.schedule.actions):
        patches |= _WARM_CACHE
    by_flag = config.compiled_autograd and "autograd_flag" in flags
    if by_flag:
        patches["_dynamo.config.compiled_autograd"] = "True"
    backend = config.own or config.backend
    forward = None if "eager_forward" in flags else "eager" if "traced_forward" in flags else backend
    by_context = config.compiled_autograd and not by_flag
    choice = program.settings.autotune_choice if config.uses_triton else 0
    return SetUp(backend, forward, by_context, patches, program.settings.dynamic, config.cudagraphs, choice)


def lacking(build: Build) -> set[str]:
    """The constructs that this PyTorch cannot run."""
    release = tuple(map(int, build.torch.split(".")[:2]))
    names = {name for name, since in _SINCE.items() if release < since}
    return names if build.triton else {*names, "op:triton_kernel"}


def beyond(pipeline: str) -> tuple[str, ...]:
    """The constructs that a pipeline cannot express."""
    return _BEYOND.get(pipeline, ())


def misfit(pipeline: str, build: Build) -> str | None:
    """Why the pipeline cannot run on this PyTorch, if it cannot."""
    if DEVICES.get(pipeline, build.device) != build.device:
        need = "makes CPU kernels; add --device cpu" if DEVICES[pipeline] == "cpu" else "needs a CUDA device"
        return f"the {pipeline} pipeline {need}"
    if pipeline == "cpp" and not build.compiler:
        return "the cpp pipeline needs a C++ compiler; install g++ or set CXX"
    return None
