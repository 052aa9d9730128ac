"""The PyTorch under test."""

import os
import sys
from collections.abc import Iterable

import msgspec

# Each can turn the compiler, or a part of it, off.
_SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE", "TORCH_BISECT_BACKEND", "PYTORCH_JIT")


class Target(msgspec.Struct, frozen=True):
    """What the user asked for."""

    python: str = sys.executable
    # None is CUDA when there is a GPU.
    device: str | None = None
    preloads: tuple[str, ...] = ()
    triton: bool = True
    # The preloads that declare ops.
    ops: tuple[str, ...] = ()
    backend: str | None = None
    # For the process that builds kernels to cubins, where the interpreter must stay off.
    only_builds: bool = False
    # The worker's number, which picks its GPU.
    slot: int = 0
    # On another machine, where each preload has been copied to.
    copies: dict[str, str] = {}

    def here(self, paths: Iterable[str]) -> list[str]:
        return [self.copies.get(path, path) for path in paths]

    def explain_gap(self, pipeline: str, gap: str) -> str:
        suspects = [*(f"{name}={os.environ[name]}" for name in _SWITCHES if os.environ.get(name)), *self.preloads]
        hint = f" (look at {', '.join(suspects)})" if suspects else ""
        return f"the {pipeline} pipeline does not work on a plain program: {gap}{hint}"


class Build(msgspec.Struct, frozen=True):
    """What was found there."""

    torch: str
    torch_git: str
    triton: str | None
    python: str
    platform: str
    device: str
    # The value of CUDA_VISIBLE_DEVICES that its processes under test have.
    visible_gpus: str
    interpreted: bool
    compiler: str | None
    has_jax: bool
    forks: bool
    backends: tuple[str, ...]
    # Those of the packages that compile.
    folders: tuple[str, ...] = ()
    # The passes, decompositions and lowerings that the preloads have put in.
    preloaded: tuple[str, ...] = ()

    def describe(self) -> str:
        return f"torch {self.torch} ({self.torch_git[:9]}) on {self.device}"
