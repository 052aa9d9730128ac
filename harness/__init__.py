"""Runs programs, and reports what differs. `check_model` does so for a model of your own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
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
) -> None:
    """Raises ModelMismatch if a function or `nn.Module` behaves otherwise compiled than eagerly, on these inputs.

    It runs on copies, in this process, and resets Dynamo. Raises ValueError for a model that cannot be judged,
    such as one in which rounding could hide an error of a few percent even in a wider dtype.

    `pipeline` is `aot`, or Inductor: `cpp` on the CPU and `triton` on CUDA, which are the defaults. `backend` is the
    name of your own, which builds on that. `caller` is run eagerly on the model's result, and returns what to
    differentiate. `log` is a list that the model's side effects append to.
    """
    from .own_model.checking import check
    from .own_model.running import Call

    __tracebackhide__ = True
    check(Call(model, args, dict(kwargs or {}), caller, log), pipeline, backend, compiled_autograd)
