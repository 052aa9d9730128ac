"""Builds kernels with Triton's real compiler. A repro that needs this has a copy of the file beside it.

It needs a process of its own: once the interpreter is on, Triton's library functions cannot be compiled.
"""

import runpy
from typing import Any


def build_kernel_in(path: str) -> None:
    """With each of its candidate configs, as Inductor does before the first launch on a GPU."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    (kernel,) = (value for value in runpy.run_path(path).values() if isinstance(value, CachingAutotuner))
    kernel._precompile_worker()


def build_kernels_without_running() -> None:
    """Each kernel is built to a cubin, and its launch only fills its results with zeros."""
    import torch._inductor.config
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    def run(self: Any, *args: Any, **_: Any) -> None:
        for name, argument in zip(self.fn.arg_names, args, strict=False):
            if name.startswith("out_ptr"):
                argument.untyped_storage().fill_(0)

    torch._inductor.config.compile_threads = 1
    CachingAutotuner.precompile = lambda self, *_, **__: self._precompile_worker()  # pyright: ignore
    CachingAutotuner.run = run  # pyright: ignore
