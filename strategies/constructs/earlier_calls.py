"""The call that comes before the observed one: the same model on inputs that differ in one respect."""

from msgspec.structs import replace

from ..ir.edits import swap, with_actions
from ..ir.program import Block, Call, Input, Program
from .features import EARLIER_CALLS


def earlier_call(program: Program) -> Program | None:
    """None if there is no such call, or it is on the caller's very same tensors."""
    kind = next((action for action in program.schedule.actions if action in EARLIER_CALLS), None)
    if kind in (None, "optimizer_step"):
        return None
    plain = with_actions(program, set(program.schedule.actions).difference(EARLIER_CALLS))
    plain = replace(plain, schedule=replace(plain.schedule, overwritten=None))
    match kind:
        case "new_shapes":
            longest = max((size for spec in program.inputs if spec.is_operand for size in spec.shape), default=0)
            return replace(plain, inputs=tuple(_grown(spec, longest) for spec in program.inputs))
        case "new_strides":
            return replace(plain, inputs=tuple(map(_restrided, program.inputs)))
        case "new_requires_grad":
            last = [spec for spec in program.inputs if spec.requires_grad][-1]
            return replace(plain, inputs=tuple(replace(s, role="constant") if s is last else s for s in program.inputs))
        case "new_aliasing":
            return _unaliased(plain)
    return plain


def _grown(spec: Input, length: int) -> Input:
    return replace(spec, shape=tuple(size + (size == length) for size in spec.shape)) if spec.is_operand else spec


def _restrided(spec: Input) -> Input:
    if not spec.is_operand or not spec.shape:
        return spec
    if spec.transposed or spec.layout != "dense":
        return replace(spec, transposed=False, layout="dense")
    return replace(spec, transposed=True) if len(spec.shape) > 1 else replace(spec, layout="strided")


def _unaliased(program: Program) -> Program:
    first = program.steps[0] if program.steps else None
    views = first.steps if isinstance(first, Block) and first.kind == "before" else ()
    for number, view in enumerate(views, 9000):
        if isinstance(view, Call) and view.out:
            program = swap(program, view, replace(view, out=f"t{number}"), Call("clone", (f"t{number}",), view.out))
    return program
