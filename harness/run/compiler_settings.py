"""How a program's settings and a config together configure the compiler, and what a release or a pipeline lacks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ...strategies.constructs.construct import Construct, held
from ...strategies.constructs.registry import CONSTRUCTS, held_by
from ...strategies.ir.program import Program
from ...strategies.ir.text import blocks, function, indented
from ...strategies.tracing.validate import trace
from .pipelines import BackendConfig
from .target import Build

_CACHE_KEY = "compiler.config.cache_key_tag"
DEVICES = {"cpp": "cpu", "triton_cpu": "cpu", "cudagraphs": "cuda"}


@dataclass(frozen=True)
class SetUp:
    """Writes the source that compiles a model. The process under test and a repro both run this text."""

    backend: str | None
    # The backend of the model, if any. The graph that compiled autograd captures always gets `backend`.
    forward: str | None
    compiled_autograd: bool
    # Python expressions, by the path of a setting below `torch`.
    patches: dict[str, str]
    dynamic: bool = False
    cudagraphs: bool = False
    autotune_choice: int = 0
    # Of the model. The graph that compiled autograd captures may always break.
    fullgraph: bool = False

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
        if self.fullgraph:
            return f"torch.compile({model}, {self._options(self.forward)}, fullgraph=True)"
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


def set_up_with(constructs: Iterable[Construct], config: BackendConfig, autotune_choice: int = 0) -> SetUp:
    backend, inductor = config.own or config.backend, config.backend == "inductor"
    runs = held(decompositions=config.decomposes, inductor=inductor, compiled_autograd=config.compiled_autograd)
    set_up = SetUp(backend, backend, config.compiled_autograd, {}, False, config.cudagraphs, autotune_choice)
    for construct in constructs:
        if construct.configures in (None, *runs):
            set_up = replace(set_up, patches={**set_up.patches, **construct.config}, **construct.set_up)
    return set_up


def set_up_for(program: Program, config: BackendConfig) -> SetUp:
    choice = program.settings.autotune_choice if config.uses_triton else 0
    return set_up_with(held_by(program, trace(program)), config, choice)


def lacking(build: Build) -> set[str]:
    """The constructs that this PyTorch cannot run."""
    release = tuple(map(int, build.torch.split(".")[:2]))
    names = {name for name, construct in CONSTRUCTS.items() if release < construct.since_torch}
    return names if build.triton else {*names, "op:triton_kernel"}


def beyond(pipeline: str) -> tuple[str, ...]:
    """The constructs that a pipeline cannot express."""
    return tuple(name for name, construct in CONSTRUCTS.items() if pipeline in construct.not_on_pipelines)


def misfit(pipeline: str, build: Build) -> str | None:
    """Why the pipeline cannot run on this PyTorch, if it cannot."""
    if DEVICES.get(pipeline, build.device) != build.device:
        need = "makes CPU kernels; add --device cpu" if DEVICES[pipeline] == "cpu" else "needs a CUDA device"
        return f"the {pipeline} pipeline {need}"
    if pipeline == "cpp" and not build.compiler:
        return "the cpp pipeline needs a C++ compiler; install g++ or set CXX"
    return None
