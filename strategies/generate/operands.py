"""Chooses the operands of a step among the values so far, and makes a new input when none fits."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from ..constructs.declared.dtypes import DTYPES
from ..constructs.declared.inputs import LAYOUTS
from ..constructs.declared.lengths import LENGTHS, ROOM, TILE_LENGTHS, Lengths
from ..constructs.registry import having
from ..ir.facts import InvalidProgram
from ..ir.program import SMALL, DType, Input, Role
from ..ir.steps import Shape
from ..tracing.eager import MAX_ELEMENTS
from ..tracing.tracer import Tracer
from .choices import Choices
from .swarm import Swarm

T = TypeVar("T")

# Past this many, a new input is made only when no value fits.
MAX_INPUTS = 8
SIZES = {2: 5, 3: 5, 4: 3, 1: 2, 5: 2, 7: 1}
RANKS = {1: 3, 2: 8, 3: 4, 0: 1, 4: 1}
ROLES: dict[Role, int] = {"input": 4, "parameter": 4, "activation": 2, "constant": 2}
WRITTEN_ROLES: dict[Role, int] = {"constant": 3, "activation": 2}
# Kernels are tiled where their operands disagree in layout, so large inputs have these more often, in percent.
_LARGE_LAYOUTS = {"strided": 8, "channels_last": 60, "batch_swapped": 25, "transposed": 50}
_PICKS = [(read_too, back) for read_too in (False, False, True) for back in (0, 0, 0, 1, 1, 2, 3, 5, 8, 13)]


class Pool:
    """The values of the program being generated."""

    def __init__(self, choices: Choices, swarm: Swarm, tracer: Tracer, data_seed: int) -> None:
        self.choices, self.swarm, self.tracer = choices, swarm, tracer
        # The inputs, and the views of them that the caller passes.
        self.callers: list[str] = []
        # Visible values that no step is to read for now.
        self.hidden: Collection[str] = ()
        self.inputs: list[Input] = []
        # Values that no step has read yet. Preferring them keeps every step alive.
        self.unread: list[str] = []
        self.one_shape = bool(swarm.focused(having("one_shape")))
        self.lengths = self._lengths()
        self._serial = 0
        self._data_seed = data_seed

    def _lengths(self) -> Lengths | None:
        """The way in which new inputs are large, if they are."""
        if "large" not in self.swarm.focus:
            return None
        ways = [each for each in LENGTHS if each.name in self.swarm.asked_for]
        ways = ways or [each for each in LENGTHS if each.name in self.swarm.focus]
        ways = ways or [each for each in LENGTHS if self.swarm.allows(each.name)]
        return self.choices.one_of(ways) if ways else None

    def serial(self) -> int:
        self._serial += 1
        return self._serial

    def shape(self, name: str) -> Shape:
        return tuple(self.tracer.values[name].tensor.shape)

    def requires_grad(self, name: str) -> bool:
        return self.tracer.values[name].tensor.requires_grad

    def aliases(self, name: str) -> list[str]:
        values = self.tracer.values
        return [other for other, value in values.items() if value.memory is values[name].memory]

    @contextmanager
    def hiding(self, names: Collection[str]) -> Iterator[None]:
        outer, self.hidden = self.hidden, {*self.hidden, *names}
        try:
            yield
        finally:
            self.hidden = outer

    def new_shape(self, min_rank: int = 0) -> Shape:
        if self.one_shape:
            return (
                self.inputs[0].shape if self.inputs else (self.choices.one_of([3, 2, 5]), self.choices.weighted(SIZES))
            )
        needed = [layout.ranks.start for layout in LAYOUTS if layout.name in self.swarm.focus]
        if self.lengths:
            return self._allowed_shape(self.lengths, max([min_rank, *needed]))
        rank = max(self.choices.weighted(RANKS), min_rank, *needed)
        return tuple(min(self.choices.weighted(SIZES), 7 if rank < 4 else 3) for _ in range(rank))

    def _allowed_shape(self, lengths: Lengths, min_rank: int) -> Shape:
        """One way to be large may by chance be the other too, which may be excluded."""
        shapes = (lengths.shape(self.choices, min_rank) for _ in range(8))
        allowed = (shape for shape in shapes if all(map(self.swarm.allows, constructs_in(shape))))
        return next(allowed, lengths.example)

    def new_length(self, others: int) -> int | None:
        """For most new dimensions of a large program, one at a threshold. The other lengths multiply to `others`."""
        if not self.lengths or not self.choices.chance(85):
            return None
        if self.choices.chance(25):
            # Inductor turns a product with one row or column into a reduction.
            return 1
        fitting = [length for length in TILE_LENGTHS if length * others <= ROOM]
        return self.choices.one_of(fitting) if fitting else None

    def batch_around(self, inner: Shape, rank: int) -> Shape:
        """A shape that ends in `inner`: a batch, channels, and then lengths that a window can slide along."""
        shape = inner
        for axis in reversed(range(rank - len(inner))):
            wanted = self.choices.one_of([[2, 1, 2, 3], [2, 1, 3, 4], [4, 3, 5, 2, 6, 7]][min(axis, 2)])
            wanted = max(wanted, (axis and self.new_length(math.prod(shape))) or 0)
            shape = (wanted if wanted * math.prod(shape) <= (ROOM if self.lengths else SMALL // 4) else 1, *shape)
        return shape

    def other_dtype(self, name: str) -> DType | None:
        """One that this value does not have, if the program mixes dtypes and its other constructs allow any."""
        if "mixed_dtypes" not in self.swarm.focus:
            return None
        own = self.tracer.values[name].dtype
        others: list[DType] = [
            each for each in DTYPES if each != own and (each == "float64" or self.swarm.allows(each))
        ]
        if not others:
            return None
        if (dtype := self.choices.one_of(others)) != "float64":
            self.swarm.use(dtype)
        return dtype

    def new_input(
        self,
        shape: Shape,
        role: Role | None = None,
        dtype: DType | None = None,
        values: tuple[float, ...] = (),
        dense: bool = False,
    ) -> str:
        for name in constructs_in(shape):
            if not self.swarm.allows(name):
                raise InvalidProgram(f"an input of shape {shape} would bring in {name}")
            self.swarm.use(name)
        role = role or ("constant" if "backward" in self.tracer.inside else self.choices.weighted(ROLES))
        spec = Input(
            f"x{self.serial()}", shape, role, seed=self._data_seed + len(self.inputs), dtype=dtype, values=values
        )
        spec = self._laid_out(spec) if spec.is_operand and not dense else spec
        self.tracer.add_input(spec)
        self.inputs.append(spec)
        self.callers.append(spec.name)
        return spec.name

    def new_writable_input(self, shape: Shape) -> str:
        """Few of the caller's tensors are writable, and those without a gradient take another compiler path."""
        return self.new_input(shape, self.choices.weighted(WRITTEN_ROLES))

    def _laid_out(self, spec: Input) -> Input:
        for layout in LAYOUTS:
            percent = _LARGE_LAYOUTS.get(layout.name) if self.lengths else None
            if len(spec.shape) in layout.ranks and self.swarm.wants(layout.name, percent):
                return (
                    replace(spec, transposed=True) if layout.name == "transposed" else replace(spec, layout=layout.name)
                )
        return spec

    def pick(self, names: Sequence[str]) -> str:
        """Counts back from the newest, so that deleting an earlier step leaves the choice as it was."""
        if not names:
            raise InvalidProgram("no value fits")
        unread = [name for name in names if name in self.unread]
        # One choice for both, which keeps the plainest step within the five choices that Hypothesis deletes at once.
        read_too, back = self.choices.one_of(_PICKS)
        among = names if read_too or not unread else unread
        return among[-1 - back % len(among)]


def constructs_in(shape: Shape) -> list[str]:
    return ["large", *(each.name for each in LENGTHS if each.is_in(shape))] if math.prod(shape) > SMALL else []


def _broadcast(first: Shape, second: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        return None


class OperandDraw:
    """The `Draw` that an op's entry is given."""

    def __init__(self, pool: Pool, first: str) -> None:
        self._pool = pool
        self._choices = pool.choices
        self.args = [first]
        self.shape = pool.shape(first)
        self.strides = tuple(pool.tracer.values[first].tensor.stride())
        self.rank = len(self.shape)

    def integer(self, low: int, high: int) -> int:
        if high < low:
            raise InvalidProgram("an empty dimension leaves no choice")
        return self._choices.integer(low, high)

    def integers(self, count: int, below: int) -> tuple[int, ...]:
        if count > (max(TILE_LENGTHS) if self._pool.lengths else 32):
            raise InvalidProgram("a reader could not follow so many numbers")
        return tuple(self.integer(0, below - 1) for _ in range(count))

    def one_of(self, values: Sequence[T]) -> T:
        return values[self.integer(0, len(values) - 1)]

    def flag(self) -> bool:
        return self._choices.chance(50)

    def dim(self) -> int:
        return self.integer(0, self.rank - 1) - (self.rank if self._choices.chance(30) else 0)

    def size(self) -> int:
        # It mostly takes the place of one of the last two dimensions.
        if length := self._pool.new_length(math.prod(self.shape) // max(min(self.shape[-2:], default=1), 1)):
            return length
        return self._choices.weighted({**SIZES, 0: 4} if "empty" in self._pool.swarm.focus else SIZES)

    def scalar(self) -> int | float:
        return self.one_of([2, 3, -1, -2, 1] if self._pool.tracer.integers else [2, 3, -1, 0.5, -1.5, 0.3, 1])

    def serial(self) -> int:
        return self._pool.serial()

    def operand(self, shape: Shape, or_any: Callable[[Shape], bool] | None = None) -> Shape:
        pool = self._pool
        shapes = {name: pool.shape(name) for name in pool.tracer.visible if name not in pool.hidden}
        fitting = [name for name, has in shapes.items() if has == shape or (or_any and or_any(has))]
        if not self._choices.chance(15):
            fitting = [name for name in fitting if name not in self.args]
        fresh = (self._choices.chance(20) and len(pool.inputs) < MAX_INPUTS) or not fitting
        self.args.append(pool.new_input(shape, dtype=self._new_dtype()) if fresh else pool.pick(fitting))
        return pool.shape(self.args[-1])

    def _new_dtype(self) -> DType | None:
        """Of a new operand, where dtypes are mixed. Most layers refuse any but their first operand's."""
        pool, first = self._pool, self.args[0]
        if "mixed_dtypes" not in pool.swarm.focus:
            return None
        return (self._choices.chance(40) and pool.other_dtype(first)) or pool.tracer.values[first].dtype

    def broadcastable(self, grow: bool = True) -> None:
        if self._pool.one_shape:
            self.operand(self.shape)
            return

        def fits(other: Shape) -> bool:
            joint = _broadcast(self.shape, other)
            return joint is not None and math.prod(joint) <= MAX_ELEMENTS if grow else joint == self.shape

        self.operand(self.one_of([self.shape, self.shape, self.shape[-1:], (*self.shape[:-1], 1)[: self.rank]]), fits)

    def buffer(self) -> None:
        buffers = self._pool.tracer.buffers
        free = [name for name, buffer in buffers.items() if buffer.keeper is None]
        fresh = self._choices.chance(30) or not free
        self.args.append(self._pool.new_input((1,), "buffer") if fresh else self.one_of(free))

    def state(self, shape: Shape, role: Role) -> None:
        inputs = [spec.name for spec in self._pool.inputs if (spec.shape, spec.role) == (shape, role)]
        shared = [name for name in inputs if role == "parameter" or name not in self.args]
        self.args.append(
            self.one_of(shared) if self.flag() and shared else self._pool.new_input(shape, role, self._new_dtype())
        )

    def python_scalar(self) -> None:
        scalars = self._pool.tracer.scalars
        self.args.append(self.one_of(scalars) if scalars and self.flag() else self._pool.new_input((), "scalar"))
