"""Finds out whether a mismatch shows every time, only sometimes, or only after other programs."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...oracles.judge.verdict import Mismatch, Symptom
from ...strategies.ir.program import Input, Program
from ...strategies.ir.steps import Call
from ..minimize.reducer import Reducer
from ..run.checker import Case
from .bug import Reruns
from .runner import Runner

_RERUNS = 4
_RERUNS_FOR_A_RATE = 12
FLAKY_TRIES = 4
_PLAINEST = Program(1, (Input("x1", (2,)),), (Call("scale", ("x1",), "t1", {"value": 2}),), ("t1",))


@dataclass(frozen=True)
class FreshProbe:
    """Asks each question in new processes, after `history`, until one shows the symptom or `tries` have not."""

    runner: Runner
    history: Sequence[Case] = ()
    tries: int = 1

    def shows(self, case: Case, symptom: Symptom) -> Mismatch | None:
        for _ in range(self.tries):
            self.runner.restart(self.history)
            if mismatch := self.runner.shows(case, symptom):
                return mismatch
        return None


def count_reruns(probe: FreshProbe, case: Case, symptom: Symptom) -> tuple[Reruns, Mismatch | None]:
    once = replace(probe, tries=1)
    # Each rerun of a hang or a long history costs tens of seconds.
    costly = symptom.kind == "hang" or len(probe.history) > 2
    seen = [once.shows(case, symptom) for _ in range(2 if costly else _RERUNS)]
    if not all(seen) or probe.tries > 1:
        seen += [once.shows(case, symptom) for _ in range((_RERUNS if costly else _RERUNS_FOR_A_RATE) - len(seen))]
    return Reruns(sum(map(bool, seen)), len(seen)), next(filter(None, seen), None)


def needed_history(runner: Runner, history: Sequence[Case], case: Case, symptom: Symptom) -> list[Case] | None:
    """The latest part of a process's history after which the symptom shows, if there is one."""
    length = 0
    while length < len(history):
        length = max(1, 4 * length)
        if FreshProbe(runner, history[-length:]).shows(case, symptom):
            return list(history[-length:])
    return None


def shortest_history(runner: Runner, history: list[Case], case: Case, symptom: Symptom, deadline: float) -> list[Case]:
    def works(candidate: list[Case]) -> bool:
        return time.monotonic() < deadline and FreshProbe(runner, candidate).shows(case, symptom) is not None

    # If only their number matters, plain programs make every later try cheap.
    if works(plain := [Case(_PLAINEST, earlier.config) for earlier in history]):
        history = plain
    length = len(history)
    while length > 1:
        length, start = math.ceil(length / 2), 0
        while start < len(history):
            rest = history[:start] + history[start + length :]
            history, start = (rest, start) if rest and works(rest) else (history, start + length)
    for position, (program, config) in enumerate(history):

        def works_here(smaller: Program, at: int = position, earlier: Case = history[position]) -> bool:
            return works([*history[:at], earlier._replace(program=smaller), *history[at + 1 :]])

        if program != _PLAINEST:
            history[position] = Case(Reducer(works_here, deadline).reduce(program), config)
    return history
