"""How a program's settings and a config together configure the compiler, and what a release or a pipeline lacks."""

from dataclasses import dataclass
from typing import get_args

from ...strategies.constructs.features import CACHED, SUBCLASS_NAMES, features_of_steps
from ...strategies.ir.program import Flag, Program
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
_WARM_CACHE = {
    "_inductor.config.fx_graph_cache": "True",
    "_functorch.config.enable_autograd_cache": "True",
    # So that only this run's first call has filled it.
    "compiler.config.cache_key_tag": "os.urandom(8).hex()",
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
class Plan:
    # The backends of the model and of the graph that compiled autograd's context captures. None compiles nothing.
    forward: str | None
    backward: str | None
    dynamic: bool
    # Python expressions, by the path of a setting below `torch`.
    patches: dict[str, str]
    mode: str | None = None
    autotune_choice: int = 0


def plan(program: Program, config: BackendConfig) -> Plan:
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
    backward = backend if config.compiled_autograd and not by_flag else None
    mode = "reduce-overhead" if config.cudagraphs else None
    choice = program.settings.autotune_choice if config.uses_triton else 0
    return Plan(forward, backward, program.settings.dynamic, patches, mode, choice)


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
