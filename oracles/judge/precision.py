"""How coarsely a program rounds, and the same program in a dtype that rounds less."""

from msgspec.structs import replace

from ...strategies.constructs.declared.dtypes import DTYPES
from ...strategies.ir.edits import with_flags
from ...strategies.ir.program import DType, Program, dtypes
from ...strategies.tracing.validate import is_valid
from .compare import TOLERANCE


def precision(program: Program) -> DType:
    """The coarsest dtype that it rounds to."""
    return "bfloat16" if "autocast" in program.settings.flags else max(dtypes(program), key=TOLERANCE.__getitem__)


def is_coarse(dtype: str) -> bool:
    """Whether its tolerance alone could hide an error of a percent."""
    return TOLERANCE[dtype] > TOLERANCE["float32"]


def widened(program: Program) -> Program | None:
    """In the next wider dtype in which it is valid, if there is one."""
    # Its kernels have been built once, which is slow, and says nothing about numbers.
    plain = with_flags(program, set(program.settings.flags) - {"autocast", "build_kernels"})
    dtype = precision(program)
    while dtype := DTYPES[dtype].wider:
        if is_valid(wider := _at_least(plain, dtype)):
            return wider
    return None


def _at_least(program: Program, dtype: DType) -> Program:
    def wider(own: DType) -> DType:
        return min(own, dtype, key=TOLERANCE.__getitem__)

    inputs = tuple(replace(spec, dtype=wider(spec.dtype)) if spec.dtype else spec for spec in program.inputs)
    return replace(program, dtype=wider(program.dtype), inputs=inputs)
