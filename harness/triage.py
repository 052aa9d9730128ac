"""Accounts for every mismatch in a program: each bug is taken out in turn, and what is left is run again."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ..oracles.verdict import Symptom, Verdict
from ..strategies.program import Program
from .attribution import is_cured, locate, without_part
from .bugs import Bug
from .checker import Case
from .investigation import Investigator, Result
from .takeout import take_out

_MAX_BUGS_PER_PROGRAM = 8


def without_bug(program: Program, bug: Bug) -> Program | None:
    """None if none of the bug's patterns could be taken out."""
    lighter = None
    for pattern in bug.patterns:
        lighter = take_out(lighter or program, pattern) or lighter
    return lighter


class Triage:
    def __init__(self, investigator: Investigator) -> None:
        self._investigator = investigator
        self._bench = investigator.bench

    def explain(
        self, case: Case, verdict: Verdict, history: Sequence[Case], bugs: Sequence[Bug]
    ) -> Iterator[Bug | Result]:
        """Yields each earlier bug that the case hits, and a Result for each that is not among `bugs`."""
        bugs = list(bugs)
        for _ in range(_MAX_BUGS_PER_PROGRAM):
            # With a part switched off, the compiler may fail for that reason alone.
            mismatch = next((m for m in verdict.mismatches if not (m.failure and case.rung.disabled)), None)
            if mismatch is None:
                return
            recognised, rest = self._recognise(case, mismatch.symptom, bugs)
            found = recognised or self._investigator.investigate(rest or case, mismatch, history, bugs)
            if found is None:
                return
            yield found
            bug = found.bug if isinstance(found, Result) else found
            bugs = [*(other for other in bugs if other.signature != bug.signature), bug]
            rest = rest if recognised else self._without(case, bug)
            if rest is None or bug.unsteady:
                return
            case = rest
            verdict = self._bench.check(case, with_jax=mismatch.symptom.in_eager or mismatch.symptom.is_failure)
            history = self._bench.history[:-1]

    def _without(self, case: Case, bug: Bug) -> Case | None:
        lighter = without_bug(case.program, bug)
        return Case(lighter, case.rung) if lighter else self._past(case, bug)

    def _past(self, case: Case, bug: Bug) -> Case | None:
        """The same program on a compiler that lacks the faulty part."""
        if bug.culprit and bug.stage == "inductor" and bug.culprit not in case.rung.disabled:
            return Case(case.program, without_part(case.rung, bug.culprit))
        if bug.needs_compiled_autograd and case.rung.compiled_autograd:
            return Case(case.program, replace(case.rung, compiled_autograd=False))
        return None

    def _recognise(self, case: Case, symptom: Symptom, bugs: Sequence[Bug]) -> tuple[Bug | None, Case | None]:
        """A bug and the case without it; or no bug, and the case without any that only looked like the cause."""
        suspects = [bug for bug in bugs if bug.symptom.can_cause(symptom) and not bug.unsteady]
        if any(bug.status == "preexisting" for bug in suspects) and not self._investigator.on_baseline(case, symptom):
            suspects = [bug for bug in suspects if bug.status != "preexisting"]
        if not suspects:
            return None, case
        # A failure's site is its identity. For a wrong result the stage must agree.
        rung = case.rung if symptom.is_failure else locate(self._bench, case, symptom)
        if rung is None:
            return None, case
        suspects = [bug for bug in suspects if symptom.is_failure or bug.is_at(rung)]
        program = case.program
        for bug in suspects:
            if symptom.is_failure and bug.status != "known":
                return bug, self._without(case, bug)
            if lighter := without_bug(program, bug):
                if not self._bench.shows(Case(lighter, rung), symptom):
                    return bug, Case(without_bug(case.program, bug) or lighter, case.rung)
                program = lighter
        cleaned = Case(program, case.rung)
        for bug in suspects:
            # The culprit runs in programs that lack the pattern, and a bug with no pattern is in every program.
            blamed = bug.culprit and is_cured(self._bench, Case(program, rung), symptom, bug.culprit)
            if blamed or (bug.status != "known" and not bug.culprit and not all(bug.patterns)):
                return bug, self._past(cleaned, bug)
        return None, cleaned
