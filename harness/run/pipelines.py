"""Pipelines, and the cheaper configs that a bug is bisected over."""

from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

Pipeline = Literal["triton", "triton_cpu", "cpp", "aot", "cudagraphs", "torchscript"]
Stage = Literal[
    "eager", "dynamo", "aot", "decomposition", "compiled_autograd", "inductor", "cudagraphs", "torchscript", "backend"
]
BACKEND_NAME = r"^[A-Za-z_][\w.-]*\Z"
BackendName = Annotated[str, msgspec.Meta(pattern=BACKEND_NAME)]

Backend = Literal["eager", "aot_eager", "aot_eager_decomp_partition", "inductor", "decompositions_alone", "torchscript"]

_STAGES: dict[Backend | None, Stage] = {
    None: "eager",
    "eager": "dynamo",
    "aot_eager": "aot",
    "aot_eager_decomp_partition": "decomposition",
    "inductor": "inductor",
    "decompositions_alone": "decomposition",
    "torchscript": "torchscript",
}
_NOT_TORCH_COMPILE = {None: "eager mode", "torchscript": "TorchScript", "decompositions_alone": "decompositions alone"}


class BackendConfig(msgspec.Struct, frozen=True):
    """One way to run a program. Without a backend nothing is compiled."""

    backend: Backend | None
    compiled_autograd: bool = False
    # Without a GPU, `triton` is the code that Inductor writes for one, and `triton_cpu` what it writes for a CPU.
    kernels: Literal["triton", "triton_cpu", "cpp"] = "cpp"
    # Passes, decompositions and lowerings that are switched off.
    disabled: tuple[str, ...] = ()
    cudagraphs: bool = False
    # A user's backend, which runs in place of the one that it builds on.
    own: BackendName | None = None

    @property
    def stage(self) -> Stage:
        """What this config adds to the ones below it."""
        if self.own or self.cudagraphs:
            return "backend" if self.own else "cudagraphs"
        if self.backend == "aot_eager" and self.compiled_autograd:
            return "compiled_autograd"
        return _STAGES[self.backend]

    @property
    def decomposes(self) -> bool:
        """Whether Inductor's decompositions run, or may."""
        return self.stage in ("decomposition", "inductor", "cudagraphs", "backend")

    @property
    def uses_triton(self) -> bool:
        return self.kernels != "cpp"

    @property
    def calls(self) -> int:
        """How often a model must be called before it runs as optimised: after profiling, or after recording."""
        return 4 if self.cudagraphs or self.backend == "torchscript" else 1

    @property
    def label(self) -> str:
        name = _NOT_TORCH_COMPILE.get(self.own or self.backend, f'backend="{self.own or self.backend}"')
        if self.backend == "inductor" and not self.own:
            name += f" ({self.kernels}, CUDA graphs)" if self.cudagraphs else f" ({self.kernels})"
        return f"{name} + compiled autograd" if self.compiled_autograd else name


EAGER = BackendConfig(None)
# In no bisection order: it tells a faulty decomposition from one that only hands the partitioner another graph.
DECOMPOSITIONS_ALONE = BackendConfig("decompositions_alone")
PIPELINES = {
    "triton": BackendConfig("inductor", True, "triton"),
    "triton_cpu": BackendConfig("inductor", True, "triton_cpu"),
    "cpp": BackendConfig("inductor", True, "cpp"),
    "aot": BackendConfig("aot_eager", True),
    "cudagraphs": BackendConfig("inductor", True, "triton", cudagraphs=True),
    "torchscript": BackendConfig("torchscript"),
}


def pipeline_config(pipeline: str, backend: str | None) -> BackendConfig:
    return replace(PIPELINES[pipeline], own=backend)


def need_triton(pipelines: Iterable[str]) -> bool:
    return any(PIPELINES[name].uses_triton for name in pipelines)


def bisection_order(top: BackendConfig) -> list[BackendConfig]:
    """From the cheapest config up to `top`, each adding one stage."""
    if top.backend == "torchscript":
        return [top]
    if top.own:
        own = dict.fromkeys([replace(top, compiled_autograd=False), top])
        return [*bisection_order(replace(top, own=None)), *own]
    configs = [BackendConfig("eager")]
    for backend in ("aot_eager", "aot_eager_decomp_partition", "inductor"):
        kernels = top.kernels if backend == "inductor" else "cpp"
        configs += [BackendConfig(backend, False, kernels), BackendConfig(backend, True, kernels)]
    configs += [replace(config, cudagraphs=True) for config in configs[-2:]]
    configs = [replace(config, disabled=top.disabled) for config in configs]
    return [
        config for config in configs[: configs.index(top) + 1] if top.compiled_autograd or not config.compiled_autograd
    ]


def config_for(stage: Stage | None, compiled_autograd: bool, top: BackendConfig) -> BackendConfig | None:
    """None if the pipeline has no such stage."""
    configs = [EAGER, *bisection_order(top)]
    return next((c for c in configs if c.stage == stage and c.compiled_autograd == compiled_autograd), None)
