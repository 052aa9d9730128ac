"""How coarsely a program rounds, and the same program in a dtype that rounds less."""

from collections.abc import Iterable

from msgspec.structs import replace

from ...strategies.constructs.construct import features_of_steps
from ...strategies.constructs.declared.dtypes import DTYPES
from ...strategies.constructs.declared.opinfo import table_calls
from ...strategies.constructs.registry import having, held_by
from ...strategies.ir.edits import with_flags
from ...strategies.ir.program import DType, Program, dtypes
from ...strategies.ir.steps import Call
from ...strategies.ops import OPS
from ...strategies.tracing.validate import is_valid, trace
from ..render.caller import Caller, leaf_name, output_names
from .compare import TOLERANCE


def precision(program: Program) -> DType:
    """The coarsest dtype that it rounds to."""
    accumulates = not features_of_steps(program.steps).isdisjoint(having("accumulates_in_float32"))
    narrows = accumulates or any(step.invocation.narrows for step in table_calls(program))
    inside: list[DType] = ["float32"] if narrows else []
    return "bfloat16" if "autocast" in program.settings.flags else _coarsest([*dtypes(program), *inside])


def _coarsest(names: Iterable[DType]) -> DType:
    return max(names, key=TOLERANCE.__getitem__)


def precision_of_results(program: Program) -> dict[str, DType]:
    """By its observation, the dtype that a value is judged at, where that is not the program's."""
    facts, found = trace(program), _of_mixed_dtypes(program)
    for construct in held_by(program, facts):
        if construct.observed and "rounds_to_float32" in construct.properties:
            names = (name for name, _ in construct.observed(Caller(program, facts, {})))
            found |= dict.fromkeys(names, _coarsest([precision(program), "float32"]))
    return found


def _of_mixed_dtypes(program: Program) -> dict[str, DType]:
    """The coarsest dtype that rounds on the way to each output and gradient.

    Writes, regions and the caller's actions take numbers along other ways, so a program with any has none.
    """
    steps = [step for step in program.steps if isinstance(step, Call) and step.out]
    if len(dtypes(program)) < 2 or len(steps) < len(program.steps) or program.schedule.actions:
        return {}
    values = trace(program).values
    # An input is exact in any dtype.
    rounds: dict[str, DType] = {spec.name: "float64" for spec in program.inputs}
    sources = {spec.name: {spec.name} for spec in program.inputs}
    for step in steps:
        # An op that is written as several may compute on an operand before it promotes it.
        operands: list[DType] = [] if OPS[step.op].exact else [values[arg].dtype for arg in step.args]
        for out in step.returns():
            rounds[out] = _coarsest([values[out].dtype, *operands, *(rounds[arg] for arg in step.args)])
            sources[out] = {source for arg in step.args for source in sources[arg]}
    found: dict[str, DType] = {
        name: rounds[out] for name, out in zip(output_names(program), program.outputs, strict=True)
    }
    for spec in program.inputs:
        reached: list[DType] = [rounds[out] for out in program.outputs if spec.name in sources[out]]
        found[f"{leaf_name(spec)}.grad"] = _coarsest([values[spec.name].dtype, *reached])
    return found


def is_coarse(dtype: str) -> bool:
    """Whether its tolerance alone could hide an error of a percent."""
    return TOLERANCE[dtype] > TOLERANCE["float32"]


def widened(program: Program) -> Program | None:
    """In the next wider dtype in which it is valid, if there is one."""
    # Its kernels have been built once, which is slow, and says nothing about numbers.
    plain = with_flags(program, set(program.settings.flags) - {"autocast", "build_kernels"})
    dtype = precision(program)
    while dtype := DTYPES[dtype].wider:
        if is_valid(wider := _at_least(plain, dtype)) and precision(wider) == dtype:
            return wider
    return None


def _at_least(program: Program, dtype: DType) -> Program:
    def wider(own: DType) -> DType:
        return min(own, dtype, key=TOLERANCE.__getitem__)

    inputs = tuple(replace(spec, dtype=wider(spec.dtype)) if spec.dtype else spec for spec in program.inputs)
    return replace(program, dtype=wider(program.dtype), inputs=inputs)
