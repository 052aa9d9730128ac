"""Chooses among the configs that Inductor would benchmark. A repro that needs this carries a copy of the function."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def autotuner_choosing(number: int) -> Iterator[None]:
    """Each kernel runs this one of its candidate configs, counted from 1 and round again, and not the fastest."""
    from unittest import mock

    from torch._inductor import config
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    def narrowed(self: Any, *args: Any, plain: Any = CachingAutotuner.__init__, **kwargs: Any) -> None:
        plain(self, *args, **kwargs)
        self.configs = [self.configs[(number - 1) % len(self.configs)]]

    with config.patch(compile_threads=1, autotune_local_cache=False):  # noqa: SIM117
        with mock.patch.object(CachingAutotuner, "__init__", narrowed):
            yield
