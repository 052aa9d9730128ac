"""From a program that shows a symptom to the smallest one with the same bug, and what that bug is."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...oracles.judge.verdict import Symptom
from ...strategies.ir.program import Program
from ...strategies.ir.steps import calls
from ...strategies.tracing.validate import trace
from ..minimize.passes import exposures, with_plain_shapes
from ..minimize.pattern_removal import essential_pattern, interchangeable_ops
from ..minimize.patterns import Pattern, matches, pattern_of, sites
from ..minimize.reducer import Reducer, valid
from ..run.checker import Case
from ..run.pipelines import EAGER, bisection_order
from .bisect import decompositions_are_innocent, find_culprit, is_gone_without, with_every_part
from .bug import Bug
from .runner import Probe, Runner

# A program that is not fully shrunk has dozens of lowerings to try, and each costs a slow compile.
_FURTHER_SECONDS_FOR_CULPRIT = 60


@dataclass(frozen=True)
class Shrunk:
    case: Case
    symptom: Symptom
    patterns: tuple[Pattern, ...] = ()
    culprit: str | None = None
    finished: bool = True
    # Ops in the first pattern that any other op of their sort could replace.
    interchangeable: frozenset[str] = frozenset()
    # It shows only once ops are decomposed, but the fault is AOTAutograd's.
    in_aot: bool = False


@dataclass(frozen=True)
class Shrinker:
    runner: Runner
    others: Sequence[Bug]
    deadline: float
    # A further test of each candidate that still shows the symptom.
    allowed: Callable[[Program, Symptom], bool] = lambda *_: True

    def reduce(self, probe: Probe, case: Case, symptom: Symptom) -> Shrunk:
        """Only makes the program small, which is all that can be done where answers may change."""
        reducer = self._reducer(probe, case, symptom, self.others)
        program = reducer.reduce(case.program)
        pattern = pattern_of(program, trace(program), {call.op for call in calls(program.steps)})
        return Shrunk(Case(program, case.config), symptom, (pattern,), finished=not reducer.out_of_time)

    def shrink(self, case: Case, symptom: Symptom) -> Shrunk:
        small = self.reduce(self.runner, case, symptom)
        if symptom.kind == "hang" or symptom.unsettled:
            return small
        if small.finished and (cause := self._cause(small.case, symptom)):
            return self.shrink(*cause)
        return self._identify(small)

    def _identify(self, small: Shrunk) -> Shrunk:
        """Adds the culprit, the plainest ops that will do, and the pattern that the bug needs."""
        runner, case, symptom = self.runner, small.case, small.symptom
        culprit = self._culprit(case, symptom)
        # From here on, arriving at the pattern of an earlier finding is how a duplicate is told.
        known = [bug for bug in self.others if bug.status == "known"]
        reducer = self._reducer(runner, case, symptom, known, culprit)
        plainest = Case(reducer.with_plainest_ops(case.program), case.config)
        if culprit is None and plainest != case:
            culprit = self._culprit(plainest, symptom)
        patterns = _patterns(small, plainest.program, reducer)
        any_op = frozenset(interchangeable_ops(plainest.program, reducer.keeps_bug))
        in_aot = decompositions_are_innocent(runner, plainest, symptom, culprit)
        return Shrunk(plainest, symptom, patterns, None if in_aot else culprit, not reducer.out_of_time, any_op, in_aot)

    def _culprit(self, case: Case, symptom: Symptom) -> str | None:
        seconds_left = max(0, self.deadline - time.monotonic())
        culprit = find_culprit(self.runner, case, symptom, seconds_left + _FURTHER_SECONDS_FOR_CULPRIT)
        # A symptom that comes and goes seems mended by whatever was switched off.
        return culprit if culprit and self.runner.check_again(case).showing(symptom) else None

    def _reducer(
        self, probe: Probe, start: Case, symptom: Symptom, bugs: Sequence[Bug], culprit: str | None = None
    ) -> Reducer:
        """It keeps the culprit, and stays clear of the patterns of those `bugs` that look the same."""
        configs = bisection_order(with_every_part(start).config) if start.config.backend else [EAGER]
        lookalikes = [bug for bug in bugs if bug.shows_as(symptom) and any(map(bug.is_at, configs))]
        at_start = sites(start.program, trace(start.program))
        avoided = [pattern for bug in lookalikes for pattern in bug.patterns if not matches(pattern, at_start)]

        def shows(program: Program) -> bool:
            found, case = sites(program, trace(program)), Case(program, start.config)
            if any(matches(pattern, found) for pattern in avoided) or not probe.shows(case, symptom):
                return False
            same_culprit = not culprit or is_gone_without(self.runner, case, symptom, culprit)
            return same_culprit and self.allowed(program, symptom)

        return Reducer(shows, self.deadline)

    def _cause(self, case: Case, symptom: Symptom) -> tuple[Case, Symptom] | None:
        """A wrong gradient, state or log may only follow from a wrong value that nothing returned."""
        if symptom.detail or symptom.kind == "output":
            return None
        for exposed in filter(None, map(valid, exposures(case.program, trace(case.program)))):
            for mismatch in self.runner.check(Case(exposed, case.config), with_jax=symptom.in_eager).mismatches:
                cause = mismatch.symptom
                earlier = cause != symptom and cause.can_cause(symptom)
                if earlier and self._reducer(self.runner, case, cause, self.others).keeps_bug(exposed):
                    return Case(exposed, case.config), cause
        return None


def _patterns(small: Shrunk, plainest: Program, reducer: Reducer) -> tuple[Pattern, ...]:
    """What the plainest program cannot do without, and then the pattern from before its ops were replaced."""
    essential = essential_pattern(plainest, reducer.keeps_bug)
    if not essential and not reducer.keeps_bug(with_plain_shapes(plainest)):
        # An empty pattern would claim every program.
        essential = ("input odd_shape",)
    if small.symptom.kind == "effect" and small.symptom.detail:
        # The effect that went astray is known. What else the program needs only sways scheduling and pruning.
        return (tuple(site for site in essential if {"log", "hook"} & set(site.split()) or "settings" in site),)
    if essential and plainest != small.case.program:
        return tuple(dict.fromkeys([essential, *small.patterns]))
    return (essential,)
