"""What the bodies of higher-order functions have in common."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..ir.facts import InvalidProgram
from ..ir.steps import Step, defined, reads

if TYPE_CHECKING:
    from torch import Tensor

    from ..generate.builder import Builder
    from ..tracing.tracer import Tracer


def lacks_gradient(tracer: Tracer, result: Tensor, operand: str) -> bool:
    """Whether it needs one, and gets none from `result`."""
    from torch.autograd import grad

    tensor = tracer.values[operand].tensor
    if not (tensor.requires_grad and tracer.grad_enabled):
        return False
    try:
        return not result.requires_grad or grad(result.sum(), tensor, retain_graph=True, allow_unused=True)[0] is None
    except RuntimeError as error:
        raise InvalidProgram(f"the backward pass of a body fails: {error}") from error


def has_only_zero_gradients(result: Tensor, operands: Sequence[Tensor]) -> bool:
    """Though it says that it needs one, as the derivative of `relu` does."""
    from torch import linspace
    from torch.autograd import grad

    if not (result.requires_grad and (operands := [each for each in operands if each.requires_grad])):
        return False
    cotangent = linspace(1, 2, result.numel(), dtype=result.dtype).view(result.shape)
    grads = grad(result, operands, cotangent, retain_graph=True, allow_unused=True)
    return not any(each is not None and each.any() for each in grads)


def _joined(builder: Builder, result: str, other: str) -> list[Step]:
    """Steps that make a value of the shape of `result` from the two, if the numbers allow."""
    op = builder.choices.one_of(["add", "mul"])
    if builder.pool.shape(other) == builder.pool.shape(result):
        return builder.attempt(op, [result, other])
    mean = builder.attempt("mean_all", [other])
    joined = mean and builder.attempt(op, [result, *defined(mean)])
    if not joined:
        builder.tracer.hide(defined(mean))
    return joined and [*mean, *joined]


def connected(
    builder: Builder, steps: Sequence[Step], result: str, handed: Collection[str] = ()
) -> tuple[list[Step], str]:
    """With further steps, and a result of the same shape that depends on all that they read, make and are handed."""
    tracer, steps = builder.tracer, list(steps)
    unread = [value for value in builder.pool.unread if value != result and value in tracer.visible]
    operands = [value for value in reads(steps) if value not in defined(steps) and value in tracer.visible]
    for other in dict.fromkeys([*unread, *operands, *handed]):
        is_loose = other in unread or lacks_gradient(tracer, tracer.values[result].tensor, other)
        if is_loose and (joined := _joined(builder, result, other)):
            steps += joined
            result = defined(joined)[-1]
    return steps, result


@contextmanager
def seeing_one_of_each_memory(tracer: Tracer, preferred: Sequence[str] | None) -> Iterator[None]:
    """The inputs of a subgraph may share no memory. With None, everything stays in sight."""
    outside = list(tracer.visible)
    if preferred is not None:
        chosen = {id(tracer.values[name].memory): name for name in [*outside, *preferred]}
        tracer.hide(set(outside) - {*chosen.values(), *preferred})
    try:
        yield
    finally:
        tracer.visible = [*outside, *(name for name in tracer.visible if name not in outside)]
