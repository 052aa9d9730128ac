"""Lengths. They lie on both sides of the thresholds at which Inductor, or an op, changes course."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...ir.edits import with_shape
from ...ir.program import SMALL
from ...ir.steps import Shape
from ...ops import OPS
from ..construct import Construct, Names, Subclass
from .families import BASIC

if TYPE_CHECKING:
    from ...generate.builder import Builder
    from ...generate.choices import Choices

# Each is the greatest length that takes one path, or the width of what a loop steps by.
_SHORT_THRESHOLDS = (
    # The C++ kernels' vectors and square tiles under AVX2, and from here on a reduction is not unrolled.
    8,
    # The same under AVX-512.
    16,
    # `cdist` multiplies matrices for more rows.
    25,
    # A warp, and the least that each part of a split reduction gets.
    32,
    # A Triton reduction over an outer dimension is persistent, and not a loop.
    64,
)
_LONG_THRESHOLDS = (
    # Triton sorts in a kernel of its own.
    512,
    # An innermost reduction is persistent, C++ takes a variance in two passes, and no stride is padded.
    1024,
    # C++ sums without a cascade.
    4096,
    # An innermost reduction is not split.
    8192,
)
THRESHOLDS = (*_SHORT_THRESHOLDS, *_LONG_THRESHOLDS)
_VECTOR = _SHORT_THRESHOLDS[0]
# Most leave a tail, of one element or of several.
_OFFSETS = (1, 0, -1, 2, 3, 5)
TILE_LENGTHS = [each + offset for each in _SHORT_THRESHOLDS for offset in _OFFSETS if each + offset >= _VECTOR]
_LONG_LENGTHS = [each + offset for each in _LONG_THRESHOLDS for offset in (*_OFFSETS, each // 10)]
# The most elements that generation aims at. Triton's interpreter is slow, and a repro lists every number.
ROOM = 5000


def _tiled_shape(choices: Choices, min_rank: int) -> Shape:
    rank = max(choices.weighted({2: 2, 3: 3, 4: 5}), min_rank)
    # Of images and of attention heads, the batch is mostly the short dimension.
    first = max(rank - 3, 0) if choices.chance(75) else 0
    axes = choices.rotated(range(first, rank))[: choices.one_of([2, 3, 3, 3])]
    shape = [_VECTOR if axis in axes else choices.one_of([2, 1, 3]) for axis in range(rank)]
    for axis in axes:
        others, least = math.prod(shape) // shape[axis], SMALL if axis == axes[-1] else 0
        # Equal lengths let a tensor meet its own transpose.
        equal = [shape[axes[0]]] * 10 if axis != axes[0] else []
        shape[axis] = choices.one_of([each for each in (*TILE_LENGTHS, *equal) if least < each * others <= ROOM])
    return tuple(shape)


def _long_shape(choices: Choices, min_rank: int) -> Shape:
    rank, length = max(choices.weighted({2: 4, 1: 1, 3: 2, 4: 1}), min_rank), choices.one_of(_LONG_LENGTHS)
    shape = [1] * rank
    long_axis, *others = choices.rotated(range(rank)[::-1])
    shape[long_axis] = length if others or length > SMALL else SMALL + 1
    for axis in others:
        fitting = [each for each in (2, 3, _VECTOR + 1) if each * math.prod(shape) <= 3 * ROOM]
        shape[axis] = choices.one_of(fitting or [1])
    return tuple(shape)


@dataclass(eq=False, kw_only=True)
class Lengths(Construct):
    # Whether an input of this shape has it, given that it is large.
    holds: Callable[[Shape], bool]
    # In focus, the shape of a new input of at least this rank.
    shape: Callable[[Choices, int], Shape]
    # The shape that it has in the sweep.
    example: Shape
    # In focus, some of these families and ops come first, in this order: what a kernel fuses in, and then its loops.
    meets: Names

    def __post_init__(self) -> None:
        super().__post_init__()
        self.present = lambda program, _: any(self.is_in(spec.shape) for spec in program.inputs)
        self.departures = lambda program: [with_shape(program, self.example)]
        self.opening_body = self._meet

    def _meet(self, builder: Builder) -> None:
        if builder.pool.lengths is not self:
            return
        for name in self.meets:
            if builder.choices.chance(45) and builder.swarm.allows(name) and builder.budget > 0:
                large = [x for x in builder.candidates() if math.prod(builder.pool.shape(x)) > SMALL]
                is_op = name.startswith("op:")
                builder.steps += builder.apply(OPS[name[3:]], large) if is_op else builder.call(name, large)

    def is_in(self, shape: Shape) -> bool:
        return math.prod(shape) > SMALL and self.holds(shape)


LENGTHS = [
    Lengths(
        "tiled",
        f"Two or three lengths of an input are near {', '.join(map(str, _SHORT_THRESHOLDS))}: vectors and tiles with a "
        "tail, persistent reductions, and large pooling windows",
        properties=["usual", "slow"],
        rate=12,
        needs=["large"],
        meets=["pointwise", "nonlinearity", "view", "padding", "indexing", "op:matmul", "norm", "matmul", "reduction"],
        holds=lambda shape: sum(length >= _VECTOR for length in shape) > 1,
        shape=_tiled_shape,
        example=(33, 33),
    ),
    Lengths(
        "long_dim",
        f"One length is near {', '.join(map(str, _LONG_THRESHOLDS))}: looped and split reductions, and sorting",
        # Triton's interpreter takes minutes for some of them, so short programs have it only in its turn.
        properties=["slow"],
        rate=3,
        needs=["large"],
        meets=["pointwise", "norm", "statistic", "matmul", "reduction"],
        # The others have meanings in JAX, or results, that grow with the square of a length.
        only_families=[
            *BASIC,
            *("effect", "metadata", "nonlinearity", "special", "statistic", "norm", "sorting"),
            *("matmul", "product", "indexing", "padding", "criterion"),
        ],
        holds=lambda shape: max(shape) >= min(_LONG_LENGTHS),
        shape=_long_shape,
        example=(3, 1100),
    ),
]
CONSTRUCTS = [
    Construct(
        "large",
        f"An input has over {SMALL} elements, in one of the next two ways",
        properties=["inexact"],
        present=lambda program, _: any(spec.size > SMALL for spec in program.inputs),
        conflicts={"the order of a long sum matters too much in 16 bits": ["bfloat16", "float16", "autocast"]},
        group=Subclass.group,
    ),
    *LENGTHS,
]
