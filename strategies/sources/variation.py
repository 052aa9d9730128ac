"""Programs one to three edits away from a reproducer, which find a bug's neighbours and what a fix left out."""

import random
from collections.abc import Callable

from msgspec.structs import replace

from ..constructs.construct import Body
from ..constructs.registry import held_by
from ..ir.edits import add_input, rename, swap, tidy
from ..ir.program import Program, Role, model_steps
from ..ir.steps import Call, calls, reads
from ..ops import FAMILIES, FAMILY_OF, OPS
from ..removal import fresh_names, pruned, visible
from ..sweep.alphabet import Alphabet
from ..sweep.placement import as_operand, placed
from ..tracing.validate import is_valid, trace

_ATTEMPTS = 20

Edit = Callable[[Program, Alphabet, random.Random], Program | None]


def _with_departure(program: Program, alphabet: Alphabet, stream: random.Random) -> Program | None:
    candidates = list(stream.choice(alphabet.departures).candidates(program))
    return stream.choice(candidates) if candidates else None


def _without_construct(program: Program, _: Alphabet, stream: random.Random) -> Program | None:
    removals = [construct.remove for construct in held_by(program, trace(program)) if construct.remove]
    return stream.choice(removals)(program) if removals else None


def _with_related_op(program: Program, _: Alphabet, stream: random.Random) -> Program | None:
    if not (steps := calls(program.steps)):
        return None
    call, values = stream.choice(steps), trace(program).values
    op = stream.choice(FAMILIES[FAMILY_OF[call.op]])
    roles: dict[str, Role] = {spec.name: spec.role for spec in program.inputs}
    second = next((as_operand(values[name].shape, roles.get(name, "activation")) for name in call.args[1:]), None)
    placement = placed(op.name, values[call.args[0]].shape, second)
    if not placement or len(placement.others) != len(call.args) - 1:
        return None
    return swap(program, call, replace(call, op=op.name, options=placement.options))


def _with_further_step(program: Program, alphabet: Alphabet, stream: random.Random) -> Program | None:
    """It works on an operand or a result of a step, and what follows reads its result in that one's place."""
    ops = [letter.op for letter in alphabet.letters if letter.op and not letter.form]
    if not (ops and (steps := model_steps(program))):
        return None
    step, is_before = stream.choice(steps), stream.random() < 0.5
    name = stream.choice(ops)
    operands = reads([step]) if is_before else visible([step])
    if not operands or not (placement := placed(name, trace(program).values[operand := stream.choice(operands)].shape)):
        return None
    names, args = fresh_names(program), [operand]
    for shape, role in placement.others:
        args.append(next(names))
        program = add_input(program, args[-1], shape, role)
    call = Call(name, tuple(args), next(names) if OPS[name].returns else None, placement.options)
    at = next(at for at, each in enumerate(program.steps) if each is step) + (not is_before)
    rest = rename(replace(program, steps=program.steps[at:]), {operand: call.out or operand})
    return replace(rest, steps=(*program.steps[:at], call, *rest.steps))


def _with_region(program: Program, alphabet: Alphabet, stream: random.Random) -> Program | None:
    if not (alphabet.forms and (steps := [step for step in model_steps(program) if isinstance(step, Call)])):
        return None
    step, values = stream.choice(steps), trace(program).values
    result = step.out or step.args[0]
    body = Body((step,), step.args[0], result, {name: value.shape for name, value in values.items()})
    if not (region := stream.choice(alphabet.forms).make(body)):
        return None
    at = next(at for at, each in enumerate(program.steps) if each is step)
    rest = rename(replace(program, steps=program.steps[at + 1 :]), {result: [result, *region.returns()][-1]})
    return replace(rest, steps=(*program.steps[:at], region, *rest.steps))


_EDITS: list[Edit] = [_with_departure, _without_construct, _with_related_op, _with_further_step, _with_region]


def varied(reproducer: Program, alphabet: Alphabet, stream: random.Random) -> Program | None:
    """None if no edit gave another valid program."""
    program, edits_left = tidy(reproducer), stream.choice([1, 2, 2, 3])
    if not is_valid(program):
        return None
    for _ in range(_ATTEMPTS):
        edited = stream.choice(_EDITS)(program, alphabet, stream)
        if edited and (edited := tidy(pruned(edited))) != program and is_valid(edited):
            program, edits_left = edited, edits_left - 1
        if not edits_left:
            break
    return program if program != tidy(reproducer) else None
