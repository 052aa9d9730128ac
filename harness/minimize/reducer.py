"""Applies reductions until none keeps the bug."""

import itertools
import time
from collections.abc import Callable, Sequence

from ...strategies.ir.edits import tidy
from ...strategies.ir.program import Program
from ...strategies.tracing.validate import is_valid, trace
from .passes import DETAIL, STRUCTURE, Reduction, size, stand_ins


def valid(program: Program) -> Program | None:
    """The program tidied, if it breaks no rule."""
    program = tidy(program)
    return program if is_valid(program) else None


class Reducer:
    """`shows` says whether a valid program still has the bug. Past the deadline nothing more is tried."""

    def __init__(self, shows: Callable[[Program], bool], deadline: float = float("inf")) -> None:
        self._shows, self._deadline = shows, deadline
        self._answers: dict[str, bool] = {}

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def keeps_bug(self, candidate: Program) -> bool:
        candidate = tidy(candidate)
        key = candidate.to_json()
        if key not in self._answers:
            self._answers[key] = not self.out_of_time and valid(candidate) is not None and self._shows(candidate)
        return self._answers[key]

    def reduce(self, program: Program, reductions: Sequence[Reduction] = (*STRUCTURE, *DETAIL)) -> Program:
        program = tidy(program)
        while True:
            start = program
            for reduction in reductions:
                program = self._sweep(program, reduction)
            if program is start:
                return program

    def with_plainest_ops(self, program: Program) -> Program:
        """Also reduces whatever the replacements leave unneeded."""
        while True:
            pairs = ((tidy(plain), twin) for _, plain, twin in stand_ins(program))
            smaller = (plain for plain, twin in pairs if size(plain) < size(program) and self._both(plain, twin))
            if (plainer := next(smaller, None)) is None:
                return program
            program = self.reduce(plainer)

    def _both(self, plain: Program, twin: Program) -> bool:
        return valid(twin) is not None and self.keeps_bug(plain) and self.keeps_bug(twin)

    def _sweep(self, program: Program, reduction: Reduction) -> Program:
        """After a success it goes on from the same place: what has just failed would mostly fail again."""
        position = 0
        while True:
            limit = size(program)
            candidates = itertools.islice(enumerate(map(tidy, reduction(program, trace(program)))), position, None)
            smaller = next(((at, c) for at, c in candidates if size(c) < limit and self.keeps_bug(c)), None)
            if smaller is None:
                return program
            position, program = smaller
