"""Numbers the candidates of each size, so that any one of them can be made without making those before it.

A program's size is its steps plus its departures from the default. Most candidates are invalid, which `program` tells.
"""

import bisect
import functools
import itertools
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..constructs.registry import features
from ..generate.swarm import Selection
from ..ir.program import Program
from ..tracing.validate import trace
from .alphabet import FILLER, Alphabet, Form, Letter, alphabet_of
from .assembly import Apply, Draft, Enclose, Move, Placed, assembled
from .placement import placed


class _State(NamedTuple):
    values: int
    steps: int
    size_left: int


class Space:
    def __init__(self, alphabet: Alphabet, focus: Collection[str] = (), exclude: Collection[str] = ()) -> None:
        self.alphabet, self._focus, self._exclude = alphabet, set(focus), set(exclude)
        self._branches = functools.cache(self._branches_from)
        self._departures = functools.cache(self._departures_for)

    def describe(self) -> str:
        return repr([self.alphabet.describe(), sorted(self._focus), sorted(self._exclude)])

    def candidates(self, size: int) -> int:
        return self._count(_State(0, 0, size))

    def program(self, size: int, number: int) -> Program | None:
        """None if that candidate is invalid, or is another one's program, or is not selected."""
        state, moves = _State(0, 0, size), list[Move]()
        while number >= (endings := self._endings(state)):
            branches, ends = self._branches(state)
            at = bisect.bisect_right(ends, number - endings)
            number -= endings + (ends[at - 1] if at else 0)
            move, state = branches[at]
            moves.append(move)
        choices = self._departures(max(state.values, state.steps))
        program = assembled(moves, [choices[at] for at in _combination(number, state.size_left)])
        if program is None:
            return None
        held = features(program, trace(program))
        return program if held.isdisjoint(self._exclude) and (held & self._focus or not self._focus) else None

    def _count(self, state: _State) -> int:
        _, ends = self._branches(state)
        return self._endings(state) + (ends[-1] if ends else 0)

    def _endings(self, state: _State) -> int:
        """The ways to spend all that is left on departures."""
        return math.comb(len(self._departures(max(state.values, state.steps))), state.size_left) if state.steps else 0

    def _departures_for(self, values: int) -> list[Placed]:
        departures = self.alphabet.departures
        return [(each, place) for each in departures for place in range(each.places(values))]

    def _branches_from(self, state: _State) -> tuple[list[tuple[Move, _State]], list[int]]:
        """Each move with the state after it, and the running total of the candidates that begin with them."""
        branches = [(move, after) for move, after in self._moves(state) if after.size_left >= 0]
        return branches, list(itertools.accumulate(self._count(after) for _, after in branches))

    def _moves(self, state: _State) -> Iterator[tuple[Move, _State]]:
        values, steps, left = state
        if not left:
            return
        alphabet = self.alphabet
        for letter in (*alphabet.letters, *(alphabet.singles if (steps, left) == (0, 1) else ())):
            added, has_second = _effect(letter)
            for first in (None, *range(values)):
                for second in (None, *range(values + (first is None))) if has_second else (None,):
                    # A step on none of the earlier values brings a second input, which is a departure.
                    apart = bool(values) and first is None and second in (None, values)
                    after = values + added - (first is not None) - (second is not None)
                    yield Apply(letter, first, second), _State(after, steps + 1, left - 1 - apart)
        for form, count in itertools.product(alphabet.forms, range(1, steps + 1)):
            yield Enclose(form, count), _State(values + _results(form), steps + 1, left - 1)


@functools.cache
def _effect(letter: Letter) -> tuple[int, bool]:
    """How many values it adds if all its operands are new inputs, and whether it has a second operand."""
    draft = Draft()
    draft.make(Apply(letter, None))
    placement = placed(letter.op, letter.shape) if letter.op else None
    return len(draft.values), bool(placement and placement.others)


def _results(form: Form) -> int:
    return _effect(Letter(FILLER, form=form))[0] - _effect(Letter(FILLER))[0]


def _combination(number: int, count: int) -> list[int]:
    """The set of `count` positions that has this number in the combinatorial number system, in rising order."""
    positions = []
    for left in range(count, 0, -1):
        position = next(at for at in itertools.count(left - 1) if math.comb(at + 1, left) > number)
        number -= math.comb(position, left)
        positions.append(position)
    return positions[::-1]


@functools.cache
def space_of(selection: Selection) -> Space:
    return Space(alphabet_of(selection), selection.focus, selection.exclude)
