"""Gives an op one fixed set of options and further operands for a first operand's shape."""

import functools
import math
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from ..ir.facts import InvalidProgram
from ..ir.program import SMALL, Input, Role
from ..ir.steps import Call, Options, Shape
from ..ops import OPS
from ..tracing.eager import evaluate, make_input

T = TypeVar("T")

_ATTEMPTS = 6


class Operand(NamedTuple):
    shape: Shape
    role: Role = "parameter"


class Placement(NamedTuple):
    options: Options
    # The operands after the first.
    others: tuple[Operand, ...]
    # Of its result, or of the tensor that it writes or watches.
    shape: Shape


class _FixedDraw:
    """The first attempt takes the plainest values and the last positions, so that a view has an offset."""

    def __init__(self, shape: Shape, second: Operand | None, attempt: int) -> None:
        self.shape, self.rank = shape, len(shape)
        self.strides = tuple(math.prod(shape[dim + 1 :]) for dim in range(self.rank))
        self.others: list[Operand] = []
        self._second, self._random = second, random.Random(attempt) if attempt else None

    def integer(self, low: int, high: int) -> int:
        if high < low:
            raise InvalidProgram("an empty range leaves no choice")
        return low + int(self._random.random() * (high - low + 1)) if self._random else high

    def integers(self, count: int, below: int) -> tuple[int, ...]:
        return tuple((below - 1 - position // 2) % below for position in range(count))

    def one_of(self, values: Sequence[T]) -> T:
        return values[self.integer(0, len(values) - 1) if self._random else 0]

    def flag(self) -> bool:
        return self.one_of([False, True])

    def dim(self) -> int:
        return self.integer(0, self.rank - 1)

    def size(self) -> int:
        return 3

    def scalar(self) -> int:
        return 3

    def serial(self) -> int:
        return 1

    def _add(self, new: Operand, also: Callable[[Shape], bool] | None = None) -> Shape:
        given = None if self.others else self._second
        if given and (given.role != new.role or not (given.shape == new.shape or (also and also(given.shape)))):
            raise InvalidProgram("the second operand does not fit")
        self.others.append(given or new)
        return self.others[-1].shape

    def operand(self, shape: Shape, or_any: Callable[[Shape], bool] | None = None) -> Shape:
        return self._add(Operand(shape), or_any)

    def broadcastable(self, grow: bool = True) -> None:
        def fits(other: Shape) -> bool:
            try:
                return np.broadcast_shapes(self.shape, other) == self.shape or grow
            except ValueError:
                return False

        self.operand(self.shape, fits)

    def buffer(self) -> None:
        self._add(Operand((1,), "buffer"))

    def state(self, shape: Shape, role: Role) -> None:
        self._add(Operand(shape, role))

    def python_scalar(self) -> None:
        self._add(Operand((), "scalar"))


def as_operand(shape: Shape, role: Role) -> Operand:
    """Whatever its role, an ordinary tensor can stand where a parameter can."""
    return Operand(shape, role if role in ("buffer", "scalar") else "parameter")


def run_once(
    name: str, shape: Shape, options: Options, others: Sequence[Operand]
) -> tuple[list[torch.Tensor], set[int]]:
    """Its operands and then its result, and the memory that autograd keeps."""
    op, saved = OPS[name], set[int]()
    first = Operand(shape, "activation")
    specs = [Input(f"x{seed}", *operand, seed=seed) for seed, operand in enumerate([first, *others])]
    with torch.enable_grad():
        tensors = [make_input(spec, integers=False)[1] for spec in specs]
        call = Call(name, tuple(spec.name for spec in specs), None, options)
        result = tensors[0] if op.only_watches else evaluate(op, call, tensors, saved, range(1, SMALL + 1))
    return [*tensors, result], saved


@functools.cache
def placed(name: str, shape: Shape, second: Operand | None = None, first_attempt: int = 0) -> Placement | None:
    """None if the op takes no such operands. Without `second`, every further operand is to be a new input."""
    op = OPS[name]
    if len(shape) < op.min_rank or (op.ranks and len(shape) not in op.ranks):
        return None
    for attempt in range(first_attempt, first_attempt + _ATTEMPTS):
        draw = _FixedDraw(shape, second, attempt)
        try:
            options = op.draw(draw) or {}
            tensors, _ = run_once(name, shape, options, draw.others)
        except InvalidProgram:
            continue
        if draw.others or not second:
            return Placement(options, tuple(draw.others), tuple(tensors[-1].shape))
    return None
