"""Dtypes. Each value has its own, but all inputs of a generated program share one, by default float64."""

from dataclasses import dataclass

from msgspec.structs import replace

from ...ir.program import DType, dtypes
from ..construct import Construct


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
CONSTRUCTS = list(DTYPES.values())[1:]
