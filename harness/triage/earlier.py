"""Recognises, without a shrink, a bug that this run or its folder already has a finding of."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...oracles.judge.verdict import Mismatch, Symptom
from ...strategies.ir.program import Program, count_steps
from ...strategies.tracing.validate import trace
from ..minimize.pattern_removal import without_any
from ..minimize.patterns import matches, sites
from ..minimize.reducer import Reducer
from ..run.checker import Case
from ..run.failures import is_specific
from .bisect import is_gone_without
from .bug import Bug
from .evidence import is_gone
from .runner import Runner

# In steps. A larger program has too many pieces to compile them all.
_SMALL = 6


@dataclass(frozen=True)
class Earlier:
    runner: Runner
    bugs: Sequence[Bug]

    def by_site(self, symptom: Symptom) -> Bug | None:
        alike = (bug for bug in self.bugs if bug.symptom.detail and bug.shows_as(symptom))
        return next(alike, None) if is_specific(symptom.detail) else None

    def by_removal(self, case: Case, mismatch: Mismatch) -> tuple[Bug | None, Case]:
        """Also the case without the patterns that were tried. Each stays removed: two bugs may cause one mismatch."""
        symptom = mismatch.symptom
        suspects = [bug for bug in self.bugs if _is_suspect(bug, case, mismatch)]
        for bug in suspects:
            if program := without_any(case.program, bug.patterns):
                lighter = Case(program, case.config)
                verdict = self.runner.check(lighter, with_jax=symptom.in_eager)
                if is_gone(verdict, mismatch):
                    return bug, case
                case = lighter if verdict.showing(symptom) else case
        tests = (self._explains_without_pattern, self._is_all_there_is)
        return next((bug for test in tests for bug in suspects if test(bug, case, symptom)), None), case

    def _is_all_there_is(self, bug: Bug, case: Case, symptom: Symptom) -> bool:
        """For a program too small to do without the pattern: its least piece that has it fails, and none that lacks it.

        A shrink would end at that piece too. Here only it and the programs just beyond the pattern are compiled.
        """
        lacking: list[Program] = []

        def holds(program: Program) -> bool:
            found = sites(program, trace(program))
            if not (held := any(matches(pattern, found) for pattern in bug.patterns)):
                lacking.append(program)
            return held

        def shows(program: Program) -> bool:
            return self.runner.shows(Case(program, case.config), symptom) is not None

        is_alike = bug.is_at(case.config) and bug.shows_as(symptom) and not bug.culprit
        if not (is_alike and count_steps(case.program) <= _SMALL and holds(case.program)):
            return False
        piece = Reducer(holds).reduce(case.program)
        return shows(piece) and not any(map(shows, lacking))

    def _explains_without_pattern(self, bug: Bug, case: Case, symptom: Symptom) -> bool:
        """The culprit runs in programs that lack the pattern, and a bug with no pattern is in every program."""
        if bug.culprit:
            return bug.culprit in self.runner.parts(case) and is_gone_without(self.runner, case, symptom, bug.culprit)
        return not (all(bug.patterns) or symptom.is_failure)


def _is_suspect(bug: Bug, case: Case, mismatch: Mismatch) -> bool:
    in_forward = mismatch.observation and mismatch.observation.phase == "forward"
    comes_too_late = in_forward and bug.symptom.kind == "gradient"
    return bug.can_cause(mismatch.symptom) and bug.may_surface_at(case.config) and not comes_too_late
