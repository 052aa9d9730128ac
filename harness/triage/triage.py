"""Accounts for every mismatch in a program: each bug is taken out in turn, and what is left is run again."""

from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...oracles.judge.verdict import Mismatch, Symptom, Verdict
from ...strategies.ir.edits import with_actions
from ...strategies.tracing.validate import is_valid
from ..minimize.pattern_removal import without_any
from ..run.checker import Case
from ..run.failures import is_specific
from .bisect import first_error, is_cured, locate, without_part
from .bug import Bug
from .investigation import Investigator, Result

_MAX_BUGS_PER_PROGRAM = 8


class Unexplained(NamedTuple):
    """A mismatch that is about to be shrunk."""

    case: Case
    mismatch: Mismatch


class Triage:
    def __init__(self, investigator: Investigator) -> None:
        self._investigator = investigator
        self._bench, self._confirm = investigator.bench, investigator.confirm

    def explain(
        self, case: Case, verdict: Verdict, history: Sequence[Case], bugs: Sequence[Bug]
    ) -> Iterator[Bug | Result | Unexplained]:
        """Yields each earlier bug that the case hits, and a Result for each that is not among `bugs`."""
        bugs = list(bugs)
        with_jax = any(mismatch.symptom.in_eager for mismatch in verdict.mismatches)
        for _ in range(_MAX_BUGS_PER_PROGRAM):
            # With a part switched off, the compiler may fail for that reason alone.
            mismatch = next((m for m in verdict.mismatches if not (m.failure and case.config.disabled)), None)
            if mismatch is None:
                return
            case, mismatch = self._before_the_step(case, mismatch)
            with self._bench.impatient_if(mismatch.symptom):
                found, rest = yield from self._account_for(case, mismatch, history, bugs)
            if found is None:
                return
            yield found
            bug = found.bug if isinstance(found, Result) else found
            bugs = [*(other for other in bugs if other.signature != bug.signature), bug]
            # The pattern of a program that is not fully shrunk says too little to take the bug out.
            if rest is None or bug.unsteady or (isinstance(found, Result) and not found.shrunk.finished):
                return
            case = rest
            verdict = self._bench.check(case, with_jax)
            history = self._bench.history[:-1]

    def _before_the_step(self, case: Case, mismatch: Mismatch) -> tuple[Case, Mismatch]:
        """After an optimizer's step, a wrong gradient first shows as a wrong output."""
        actions, symptom = set(case.program.schedule.actions), mismatch.symptom
        if "optimizer_step" in actions and (symptom.kind, symptom.detail) == ("output", ""):
            once = Case(with_actions(case.program, actions - {"optimizer_step"}), case.config)
            if is_valid(once.program) and not self._bench.shows(once, symptom):
                cause = self._bench.shows(once, replace(symptom, kind="gradient"))
                return (once, cause) if cause else (case, mismatch)
        return case, mismatch

    def _without(self, case: Case, bug: Bug) -> Case | None:
        lighter = without_any(case.program, bug.patterns)
        return Case(lighter, case.config) if lighter else self._past(case, bug)

    def _past(self, case: Case, bug: Bug) -> Case | None:
        """The same program on a compiler that lacks the faulty part."""
        if bug.culprit and bug.stage == "inductor" and bug.culprit not in case.config.disabled:
            return Case(case.program, without_part(case.config, bug.culprit))
        if bug.needs_compiled_autograd and case.config.compiled_autograd:
            return Case(case.program, replace(case.config, compiled_autograd=False))
        return None

    def _account_for(
        self, case: Case, mismatch: Mismatch, history: Sequence[Case], bugs: Sequence[Bug]
    ) -> Generator[Unexplained, None, tuple[Bug | Result | None, Case | None]]:
        """The bug behind a mismatch, and the case without it."""
        symptom, program, as_seen = mismatch.symptom, case.program, Unexplained(case, mismatch)
        steady = [bug for bug in bugs if not bug.unsteady]
        if any(bug.status == "preexisting" for bug in steady) and not self._investigator.on_baseline(case, symptom):
            steady = [bug for bug in steady if bug.status != "preexisting"]
        if bug := self._same_failure(case, symptom, steady):
            return bug, self._without(case, bug)
        # No stage rewords a CUDA error, so another error at an earlier one is another bug.
        if symptom.kind == "error" and not (mismatch.failure and mismatch.failure.of_device):
            config, mismatch = first_error(self._bench, case) or (None, mismatch)
        else:
            config = locate(self._bench, case, symptom)
        if config:
            symptom = mismatch.symptom
            if bug := self._same_failure(Case(program, config), symptom, steady):
                return bug, self._without(case, bug)
            suspects = [bug for bug in steady if bug.can_cause(symptom) and bug.may_surface_at(config)]
            if mismatch.observation and mismatch.observation.phase == "forward":
                suspects = [bug for bug in suspects if bug.symptom.kind != "gradient"]
            for bug in suspects:
                if (lighter := without_any(program, bug.patterns)) and self._confirm(bug):
                    if not self._bench.shows(Case(lighter, config), symptom):
                        return bug, Case(without_any(case.program, bug.patterns) or lighter, case.config)
                    program = lighter
            for bug in suspects:
                if self._explains_without_pattern(bug, Case(program, config), symptom):
                    return bug, self._past(Case(program, case.config), bug)
        yield as_seen
        found = self._investigator.investigate(Case(program, config or case.config), mismatch, history, bugs)
        return found, found and self._without(case, found.bug if isinstance(found, Result) else found)

    def _explains_without_pattern(self, bug: Bug, case: Case, symptom: Symptom) -> bool:
        """The culprit runs in programs that lack the pattern, and a bug with no pattern is in every program."""
        if bug.culprit:
            ran = bug.culprit in self._bench.parts(case)
            return ran and is_cured(self._bench, case, symptom, bug.culprit) and self._confirm(bug)
        return not (all(bug.patterns) or symptom.is_failure) and bug.status != "known"

    def _same_failure(self, case: Case, symptom: Symptom, bugs: Sequence[Bug]) -> Bug | None:
        """A failure's site is its identity, but excuses nothing unless it goes with the known pattern."""
        alike = (bug for bug in bugs if bug.symptom.detail and bug.shows_as(symptom))
        for bug in alike if is_specific(symptom.detail) else ():
            if bug.status != "known":
                return bug
            lighter = without_any(case.program, bug.patterns)
            if lighter and self._confirm(bug) and not self._bench.shows(Case(lighter, case.config), symptom):
                return bug
        return None
