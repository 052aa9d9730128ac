"""Makes a program of moves and departures. Each program has just one way to be made, and any other gives None."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ..constructs.construct import Body
from ..constructs.registry import CONSTRUCTS, features
from ..ir.edits import tidy, with_actions
from ..ir.facts import InvalidProgram
from ..ir.program import Input, Program, Role, count_steps
from ..ir.steps import Block, Call, Shape, Step, arguments, calls, walk
from ..ops import OPS
from ..removal import pruned, visible
from ..tracing.validate import is_valid, trace
from .alphabet import FILLER, Departure, Form, Letter
from .placement import as_operand, placed

_PLACES = ("before", "model", "after")


class Apply(NamedTuple):
    """A step on earlier values, by their positions. None is a new input."""

    letter: Letter
    first: int | None
    second: int | None = None


class Enclose(NamedTuple):
    """A region around the latest steps."""

    form: Form
    steps: int


Move = Apply | Enclose
# A departure, and which of its places it takes.
Placed = tuple[Departure, int]


class Draft:
    """A move that does not fit raises InvalidProgram."""

    def __init__(self) -> None:
        self.inputs: dict[str, Input] = {}
        # The inputs and results, oldest first.
        self.values: list[str] = []
        self._shapes: dict[str, Shape] = {}
        self._steps: dict[str, list[Step]] = {place: [] for place in _PLACES}

    def make(self, move: Move) -> None:
        place = move.letter.place if isinstance(move, Apply) else "model"
        if any(self._steps[later] for later in _PLACES[_PLACES.index(place) + 1 :]):
            raise InvalidProgram("the caller's steps are out of order")
        steps = self._steps[place]
        if isinstance(move, Enclose):
            if move.steps > len(steps):
                raise InvalidProgram("there are too few steps to enclose")
            body = tuple(steps[-move.steps :])
            if [step.op if isinstance(step, Call) else None for step in body] == [FILLER]:
                raise InvalidProgram("that is a letter")
            steps[-move.steps :] = [self._region(move.form, body, arguments(body[0])[0])]
            return
        letter = move.letter
        first = self._new_input(letter.shape, "activation") if move.first is None else self._value(move.first)
        made = (self._call(letter.op, first, move.second),) if letter.op else ()
        steps += [self._region(letter.form, made, first)] if letter.form else made

    def _value(self, position: int) -> str:
        if position >= len(self.values):
            raise InvalidProgram("there is no such value")
        return self.values[position]

    def _define(self, prefix: str, shape: Shape) -> str:
        name = f"{prefix}{len(self._shapes) + 1}"
        self._shapes[name] = shape
        self.values.append(name)
        return name

    def _new_input(self, shape: Shape, role: Role) -> str:
        name = self._define("x", shape)
        self.inputs[name] = Input(name, shape, role, seed=len(self.inputs))
        return name

    def _call(self, op: str, first: str, second: int | None) -> Call:
        args, given = [first], None
        if second is not None:
            args.append(name := self._value(second))
            given = as_operand(self._shapes[name], self.inputs[name].role if name in self.inputs else "activation")
        if not (placement := placed(op, self._shapes[first], given)):
            raise InvalidProgram(f"{op} takes no such operands")
        args += [self._new_input(*operand) for operand in placement.others[len(args) - 1 :]]
        return Call(op, tuple(args), self._define("t", placement.shape) if OPS[op].returns else None, placement.options)

    def _region(self, form: Form, body: tuple[Step, ...], operand: str) -> Step:
        if (region := form.make(Body(body, operand, [operand, *visible(body)][-1], self._shapes))) is None:
            raise InvalidProgram("the region does not take these steps")
        self.values += region.returns()
        return region

    def program(self) -> Program:
        """It returns its last unread result; or else what it last wrote or made; or else its first input."""
        before, steps, after = self._steps.values()
        if not steps:
            raise InvalidProgram("the model has no step")
        carrying = [step for step, _ in walk(steps) if not (isinstance(step, Call) and OPS[step.op].only_watches)]
        read = {name for step in carrying for name in step.mentions()}
        written = [call.args[0] for call in calls(steps) if OPS[call.op].kind == "write"]
        unread = [name for name in visible(steps) if name not in read]
        returnable = [*self.inputs, *visible(before), *visible(steps)]
        output = [self.values[0], *visible(steps), *(name for name in written if name in returnable), *unread][-1]
        callers = [[Block(place, tuple(own))] if own else [] for place, own in (("before", before), ("after", after))]
        return Program(1, tuple(self.inputs.values()), (*callers[0], *steps, *callers[1]), (output,))


def with_loss_if_needed(program: Program) -> Program:
    """A view taken under no_grad gets a cotangent only through a loss, which is then no departure."""
    if any(isinstance(step, Block) and not step.is_callers for step, _ in walk(program.steps)) and not is_valid(
        program
    ):
        return with_actions(program, {*program.schedule.actions, "loss"})
    return program


def _departed(program: Program, departures: Sequence[Placed]) -> Program | None:
    for departure, place in departures:
        program = program if departure.per_value else with_loss_if_needed(program)
        if (changed := next(itertools.islice(departure.candidates(program), place, None), None)) is None:
            return None
        program = changed
    return with_loss_if_needed(program)


def assembled(moves: Sequence[Move], departures: Sequence[Placed]) -> Program | None:
    draft = Draft()
    try:
        for move in moves:
            draft.make(move)
        plain = draft.program()
    except InvalidProgram:
        return None
    if (program := _departed(plain, departures)) is None or pruned(program) != program:
        return None
    # A departure that changes nothing, or that another undoes, leaves a program of a smaller size.
    if any(_departed(plain, [each for each in departures if each is not out]) == program for out in departures):
        return None
    final = tidy(program)
    if count_steps(final) != count_steps(program) or not is_valid(final):
        return None
    held = features(final, trace(final))
    needs = [need for each, _ in departures if each.name in CONSTRUCTS for need in CONSTRUCTS[each.name].needs]
    return final if held.issuperset(needs) else None
