"""Dtypes. Each value has its own. A program's inputs share one, by default float64, unless they are mixed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...ir.edits import with_input
from ...ir.program import DType, Program, dtypes
from ...ops import OPS
from ..construct import Construct
from .families import TAKING_SCALARS

if TYPE_CHECKING:
    from ...generate.builder import Builder


@dataclass(eq=False, kw_only=True)
class FloatType(Construct):
    # Its share of the programs.
    share: int
    # The difference allowed from the float64 baseline: relative, and absolute for a tensor whose numbers reach 1.
    tolerance: float
    # Integers up to here leave room for intermediate values that are never observed.
    exact_below: float = 0
    # Where to check a program again when this dtype's rounding could hide an error.
    wider: DType | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.present = lambda program, _: self.name in dtypes(program)
        self.departures = lambda program: [replace(program, dtype=self.name)]


# The plainest comes first.
DTYPES: dict[DType, FloatType] = {
    "float64": FloatType("float64", share=9, tolerance=1e-9, exact_below=2.0**40),
    "float32": FloatType("float32", "Single precision", share=8, tolerance=2e-5, exact_below=2.0**16, wider="float64"),
    "bfloat16": FloatType("bfloat16", "16 bits, of which 8 are precision", share=2, tolerance=3e-2, wider="float32"),
    "float16": FloatType("float16", "16 bits, of which 11 are precision", share=1, tolerance=4e-3, wider="float32"),
}


def _promote(builder: Builder) -> None:
    """The first input meets one of another dtype. Later steps mix them by chance."""
    pool, ops = builder.pool, [op for name in _PROMOTING if builder.can_use(op := OPS[name])]
    first = pool.inputs[0]
    if ops and (dtype := pool.other_dtype(first.name)):
        # A tensor with no dimension counts for less in promotion.
        shape = first.shape if pool.one_shape else builder.choices.one_of([first.shape, first.shape[-1:], ()])
        operands = builder.choices.rotated([first.name, pool.new_input(shape, dtype=dtype)])
        builder.steps += builder.attempt(builder.choices.one_of(ops).name, operands)


def _with_one_other_dtype(program: Program) -> list[Program]:
    """An input alone is a program of that dtype."""
    other = "float32" if program.dtype == "float64" else "float64"
    operands = [spec for spec in program.inputs if spec.is_operand]
    return [with_input(program, replace(spec, dtype=other)) for spec in operands if len(operands) > 1]


_PROMOTING = ("mul", "add", "sub", "div", "where", "maximum", "logaddexp", "atan2", "pow_tensor")
CONSTRUCTS = [
    *list(DTYPES.values())[1:],
    Construct(
        "mixed_dtypes",
        "Inputs of different floating-point dtypes, which ops promote",
        properties=["usual", "inexact"],
        rate=5,
        opening_body=_promote,
        departures=_with_one_other_dtype,
        present=lambda program, _: len(dtypes(program)) > 1,
        conflicts={
            "it is for float32 numbers": ["autocast"],
            "it is traced as a tensor, which promotes otherwise": TAKING_SCALARS,
        },
    ),
]
