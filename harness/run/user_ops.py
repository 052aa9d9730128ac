"""Reads the files of `--ops`, and tries each op once, so that a mistake is not taken for a program that is invalid."""

import contextlib
import functools
import signal
import sys
import threading
from collections.abc import Iterable, Iterator

import msgspec

from ...oracles.judge.jax_runtime import shape_of_result
from ...strategies.constructs.user_ops import TABLE, Declaration, register
from ...strategies.ir.steps import Word
from ..errors import CannotRun
from ..under_test.preload import preload
from .jax_process import JAX
from .processes import START_SECONDS


def load_ops(paths: Iterable[str]) -> None:
    for path in paths:
        with _time_limit():
            _load(path)


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    """Unlike other preloads, these also run in gradsift's own process, which nothing else would stop."""
    if threading.current_thread() is not threading.main_thread() or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return

    def give_up(*_: object) -> None:
        raise TimeoutError(f"it did not load within {START_SECONDS} seconds")

    before = signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, START_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@functools.cache
def _load(path: str) -> None:
    try:
        preload(path)
    except Exception as error:
        raise CannotRun(f"{path} raised {type(error).__name__}: {error}") from error
    module = next(m for name, m in sys.modules.items() if name.startswith("preload") and m.__file__ == path)
    table = getattr(module, TABLE, None)
    if not (table and isinstance(table, dict)):
        raise CannotRun(f'{path} declares no op: it needs {TABLE} = {{"name": {{"torch": function}}}}')
    for name, entry in table.items():
        try:
            declared = msgspec.convert(entry, Declaration)
            _try(declared)
            register(msgspec.convert(name, Word), declared)
        except ValueError as error:
            raise CannotRun(f"{path}, op {name!r}: {error}") from error
    JAX.ops.append(path)


def _try(declared: Declaration) -> None:
    import torch

    for key in ("torch", "jax", "reference"):
        if not callable(value := getattr(declared, key)) and (value is not None or key == "torch"):
            raise ValueError(f"`{key}` must be a function")
    shape = (2,) * max(declared.min_rank, 1)
    leaves = [torch.full(shape, 0.5, dtype=torch.float64, requires_grad=True) for _ in range(declared.operands)]
    operands = [leaf.clone() for leaf in leaves]
    try:
        result = declared.on_cpu(*operands)
        result.sum().backward()
    except (Exception, SystemExit) as error:
        what = f"on float64 CPU tensors of shape {shape}, it or its backward raised {type(error).__name__}: {error}"
        raise ValueError(what) from error
    if result.dtype != torch.float64:
        raise ValueError(f"on float64 tensors it must give float64, for the baseline, and not {result.dtype}")
    memory = result.untyped_storage().data_ptr()
    if any(t.untyped_storage().data_ptr() == memory or not t.equal(leaves[0]) for t in operands):
        raise ValueError("it must return a new tensor, and leave its operands as they are")
    try:
        in_jax = shape_of_result(declared.jax, [shape] * declared.operands) if declared.jax else result.shape
    except (Exception, SystemExit) as error:
        raise ValueError(f"`jax` or its backward raised {type(error).__name__}: {error}") from error
    if in_jax != result.shape:
        raise ValueError(f"on shape {shape}, `jax` gives shape {in_jax} and torch {tuple(result.shape)}")
