"""The PyTorch under test."""

import sys

import msgspec


class Target(msgspec.Struct, frozen=True):
    """What the user asked for."""

    python: str = sys.executable
    # None is CUDA when there is a GPU.
    device: str | None = None
    preloads: tuple[str, ...] = ()
    triton: bool = True


class Build(msgspec.Struct, frozen=True):
    """What was found there."""

    torch: str
    torch_git: str
    triton: str | None
    python: str
    platform: str
    device: str
    interpreted: bool
    compiler: str | None
    has_jax: bool
    forks: bool

    def describe(self) -> str:
        kernels = ", Triton kernels interpreted" if self.interpreted else ""
        return f"torch {self.torch} ({self.torch_git[:9]}) on {self.device}{kernels}"
