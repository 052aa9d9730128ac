"""Runs programs, and reports what differs. `check_model` does so for a model of your own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from .errors import ModelMismatch

__all__ = ["ModelMismatch", "check_model"]


def check_model(
    model: Callable[..., Any],
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    pipeline: str | None = None,
    backend: str | None = None,
    compiled_autograd: bool = True,
    caller: Callable[[Any], Any] | None = None,
    log: list[Any] | None = None,
    dynamic: bool | None = None,
    fullgraph: bool = False,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    batches: Iterable[Any] = (),
    max_time: float = 600,
    out: str | PathLike[str] | None = None,
) -> None:
    """Raises ModelMismatch if a function or `nn.Module` behaves otherwise compiled than eagerly, on these inputs.

    It runs on copies, in this process, and resets Dynamo. Raises ValueError for a model that cannot be judged,
    such as one in which rounding could hide an error of a few percent even in a wider dtype.

    `pipeline` is `aot`, or Inductor: `cpp` on the CPU and `triton` on CUDA, which are the defaults. `backend` is the
    name of your own, which builds on that. `caller` is run eagerly on the model's result, and returns what to
    differentiate. `log` is a list that the model's side effects append to.

    `dynamic`, `fullgraph`, `mode` and `options` go to `torch.compile`. `batches` has the arguments of later calls: a
    tuple or list of positional ones, a dict of keywords, or a single one. `max_time` bounds the seconds that are spent
    on the submodule, the repro and the cause of a mismatch. `out` is a folder to store the finding in.
    """
    from .own_model.in_process import Request, check

    __tracebackhide__ = True
    given = {"dynamic": dynamic, "fullgraph": fullgraph or None, "mode": mode, "options": options and dict(options)}
    chosen = {name: value for name, value in given.items() if value is not None}
    calls = [(args, kwargs or {}), *(_arguments(batch, kwargs or {}) for batch in batches)]
    named, place = {"caller": caller, "log": log}, None if out is None else Path(out)
    check(Request(model, calls, named, pipeline, backend, compiled_autograd, chosen, max_time, place))


def _arguments(batch: Any, kwargs: Mapping[str, Any]) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
    if isinstance(batch, Mapping):
        return (), {**kwargs, **batch}
    return tuple(batch) if isinstance(batch, tuple | list) else (batch,), kwargs
