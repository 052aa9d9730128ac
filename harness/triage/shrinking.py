"""From a program that shows a symptom to the smallest one with the same bug, and what that bug is."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ...oracles.judge.verdict import Symptom
from ...strategies.ir.program import Program, calls
from ...strategies.tracing.validate import trace
from ..minimize.passes import exposures, with_plain_shapes
from ..minimize.pattern_removal import essential_pattern, interchangeable_ops
from ..minimize.patterns import Pattern, matches, pattern_of, sites
from ..minimize.reducer import Reducer, valid
from ..run.checker import Case, Checker, Probe
from ..run.pipelines import EAGER, bisection_order
from .bisect import decompositions_are_innocent, find_culprit, is_cured
from .bug import Bug

# A program that is not fully shrunk has dozens of lowerings to try, and each costs a slow compile.
_CULPRIT_SECONDS_IF_UNSHRUNK = 60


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


class Shrinker:
    """`allowed` is a further test of each candidate that still shows the symptom."""

    def __init__(
        self,
        probe: Probe,
        others: Sequence[Bug],
        deadline: float,
        allowed: Callable[[Program, Symptom], bool] = lambda *_: True,
    ) -> None:
        self._probe, self._others, self._deadline, self._allowed = probe, others, deadline, allowed

    def shrink(self, case: Case, symptom: Symptom) -> Shrunk:
        config = case.config
        reducer = self._reducer(case, symptom, self._others)
        program = reducer.reduce(case.program)
        # Lookups of the culprit and the pattern need answers that do not change.
        if not isinstance(checker := self._probe, Checker) or symptom.kind == "hang" or symptom.unsettled:
            patterns = (pattern_of(program, trace(program), _ops(program)),)
            return Shrunk(Case(program, config), symptom, patterns, finished=not reducer.out_of_time)
        if not reducer.out_of_time and (cause := self._cause(checker, Case(program, config), symptom)):
            return self.shrink(*cause)
        specific = pattern_of(program, trace(program), _ops(program))
        seconds = _CULPRIT_SECONDS_IF_UNSHRUNK if reducer.out_of_time else math.inf
        culprit = find_culprit(checker, Case(program, config), symptom, seconds)
        # From here on, arriving at the pattern of an earlier finding is how a duplicate is told.
        known = [bug for bug in self._others if bug.status == "known"]
        reducer = self._reducer(Case(program, config), symptom, known, culprit)
        plainest = reducer.with_plainest_ops(program)
        if culprit is None and plainest != program:
            culprit = find_culprit(checker, Case(plainest, config), symptom)
        essential = essential_pattern(plainest, reducer.keeps_bug)
        if not essential and not reducer.keeps_bug(with_plain_shapes(plainest)):
            # An empty pattern would claim every program.
            essential = ("input odd_shape",)
        anyhow = frozenset(interchangeable_ops(plainest, reducer.keeps_bug))
        if symptom.kind == "effect" and symptom.detail:
            # The effect that went astray is known. What else the program needs only sways scheduling and pruning.
            essential = specific = tuple(
                site for site in essential if {"log", "hook"} & set(site.split()) or "settings" in site
            )
        patterns = tuple(dict.fromkeys([essential, specific] if essential and plainest != program else [essential]))
        in_aot = decompositions_are_innocent(checker, Case(plainest, config), symptom, culprit)
        culprit = None if in_aot else culprit
        return Shrunk(Case(plainest, config), symptom, patterns, culprit, not reducer.out_of_time, anyhow, in_aot)

    def _reducer(self, start: Case, symptom: Symptom, bugs: Sequence[Bug], culprit: str | None = None) -> Reducer:
        configs = (
            [replace(config, disabled=()) for config in bisection_order(start.config)]
            if start.config.backend
            else [EAGER]
        )
        lookalikes = [bug for bug in bugs if bug.shows_as(symptom) and any(map(bug.is_at, configs))]
        at_start = sites(start.program, trace(start.program))
        avoided = [pattern for bug in lookalikes for pattern in bug.patterns if not matches(pattern, at_start)]

        def shows(program: Program) -> bool:
            found, case = sites(program, trace(program)), Case(program, start.config)
            if any(matches(pattern, found) for pattern in avoided) or not self._probe.shows(case, symptom):
                return False
            if culprit and isinstance(self._probe, Checker) and not is_cured(self._probe, case, symptom, culprit):
                return False
            return self._allowed(program, symptom)

        return Reducer(shows, self._deadline)

    def _cause(self, checker: Checker, case: Case, symptom: Symptom) -> tuple[Case, Symptom] | None:
        """A wrong gradient, state or log may only follow from a wrong value that nothing returned."""
        if symptom.detail or symptom.kind == "output":
            return None
        for exposed in filter(None, map(valid, exposures(case.program, trace(case.program)))):
            for mismatch in checker.check(Case(exposed, case.config), with_jax=symptom.in_eager).mismatches:
                cause = mismatch.symptom
                earlier = cause != symptom and cause.can_cause(symptom)
                if earlier and self._reducer(case, cause, self._others).keeps_bug(exposed):
                    return Case(exposed, case.config), cause
        return None


def _ops(program: Program) -> set[str]:
    return {call.op for call in calls(program.steps)}
