"""Accounts for every mismatch in a program: each bug is removed in turn, and what is left is run again."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...oracles.judge.verdict import Mismatch, Symptom, Verdict
from ...strategies.constructs.registry import having
from ...strategies.ir.edits import with_actions
from ...strategies.tracing.validate import is_valid
from ..minimize.pattern_removal import without_any
from ..run.checker import Case
from ..run.failures import is_specific
from .bisect import is_cured, locate_mismatch, without_part
from .bug import Bug
from .investigation import Investigation, Result
from .runner import Runners

_MAX_BUGS_PER_PROGRAM = 8


class Sighting(NamedTuple):
    """A mismatch, with all that triage needs to work on it in another process."""

    case: Case
    mismatch: Mismatch
    # What the process under test had compiled before.
    history: Sequence[Case]
    bugs: Sequence[Bug]
    with_jax: bool
    # Which of its program's bugs this is.
    number: int = 1


class Unexplained(NamedTuple):
    seen: Sighting
    # At the cheapest config that shows it, and without the patterns of the bugs that it was tested against.
    case: Case
    mismatch: Mismatch


Found = Result | Bug | Unexplained
# The bug behind a mismatch, and the case without that bug if there is one.
_Explained = tuple[Bug, Case | None]


class Triage:
    def __init__(self, runners: Runners) -> None:
        self._runners, self._runner, self._confirm = runners, runners.warm, runners.confirm

    def recognize(self, case: Case, verdict: Verdict, history: Sequence[Case], bugs: Sequence[Bug]) -> Iterator[Found]:
        """Yields each of `bugs` that the case hits, and ends with the first mismatch that none explains."""
        if mismatch := _first_mismatch(case, verdict):
            with_jax = any(each.symptom.in_eager for each in verdict.mismatches)
            yield from self._recognize(Sighting(case, mismatch, history, bugs, with_jax))

    def minimize(self, unexplained: Unexplained) -> Iterator[Found]:
        """Yields what the mismatch turns out to be, and goes on with the rest of its program as `recognize` does."""
        seen, case, mismatch = unexplained
        if (found := Investigation(self._runners, mismatch, seen.history, seen.bugs).run(case)) is None:
            return
        yield found
        # The pattern of a program that is not fully shrunk says too little to remove the bug.
        if isinstance(found, Bug) or found.shrunk.finished:
            bug = found if isinstance(found, Bug) else found.bug
            yield from self._go_on(seen, bug, _without(seen.case, bug))

    def _recognize(self, seen: Sighting) -> Iterator[Found]:
        seen = self._before_optimizer_step(seen)
        with self._runner.impatient_if(seen.mismatch.symptom):
            answer = self._account_for(seen)
        if isinstance(answer, Unexplained):
            yield answer
        else:
            bug, rest = answer
            yield bug
            yield from self._go_on(seen, bug, rest)

    def _go_on(self, seen: Sighting, bug: Bug, rest: Case | None) -> Iterator[Found]:
        if rest is None or bug.unsteady or seen.number == _MAX_BUGS_PER_PROGRAM:
            return
        if mismatch := _first_mismatch(rest, self._runner.check(rest, seen.with_jax)):
            bugs = [*(other for other in seen.bugs if other.signature != bug.signature), bug]
            history = self._runner.history[:-1]
            yield from self._recognize(Sighting(rest, mismatch, history, bugs, seen.with_jax, seen.number + 1))

    def _before_optimizer_step(self, seen: Sighting) -> Sighting:
        """After an optimizer's step, a wrong gradient first shows as a wrong output."""
        (program, config), symptom = seen.case, seen.mismatch.symptom
        actions = set(program.schedule.actions)
        if actions & having("trains") and (symptom.kind, symptom.detail) == ("output", ""):
            once = Case(with_actions(program, actions - having("trains")), config)
            needs_the_step = is_valid(once.program) and not self._runner.shows(once, symptom)
            if needs_the_step and (cause := self._runner.shows(once, replace(symptom, kind="gradient"))):
                return seen._replace(case=once, mismatch=cause)
        return seen

    def _account_for(self, seen: Sighting) -> _Explained | Unexplained:
        """Tries the cheapest evidence first: the same failure as it was seen, then as its own stage words it."""
        case, bugs = seen.case, self._steady_bugs(seen)
        if bug := self._same_failure(case, seen.mismatch.symptom, bugs):
            return bug, _without(case, bug)
        if (found := locate_mismatch(self._runner, case, seen.mismatch)) is None:
            return Unexplained(seen, case, seen.mismatch)
        located, mismatch = found
        if bug := self._same_failure(located, mismatch.symptom, bugs):
            return bug, _without(case, bug)
        suspects = [bug for bug in bugs if _is_suspect(bug, located, mismatch)]
        return self._try_suspects(seen, located, mismatch, suspects)

    def _steady_bugs(self, seen: Sighting) -> list[Bug]:
        """A bug that the baseline has too explains only a mismatch that the baseline has too."""
        bugs = [bug for bug in seen.bugs if not bug.unsteady]
        not_preexisting = [bug for bug in bugs if bug.status != "preexisting"]
        if bugs == not_preexisting or self._runners.on_baseline(seen.case, seen.mismatch.symptom):
            return bugs
        return not_preexisting

    def _same_failure(self, case: Case, symptom: Symptom, bugs: Sequence[Bug]) -> Bug | None:
        """A failure's site is its identity, but a known bug explains it only if it goes with the known pattern."""
        alike = (bug for bug in bugs if bug.symptom.detail and bug.shows_as(symptom))
        for bug in alike if is_specific(symptom.detail) else ():
            if bug.status != "known":
                return bug
            lighter = self._without_pattern(case, bug)
            if lighter and not self._runner.shows(lighter, symptom):
                return bug
        return None

    def _try_suspects(
        self, seen: Sighting, case: Case, mismatch: Mismatch, suspects: Sequence[Bug]
    ) -> _Explained | Unexplained:
        """Removes one pattern after another. Each stays removed, since two bugs may cause one mismatch."""
        for bug in suspects:
            if lighter := self._without_pattern(case, bug):
                if not self._runner.shows(lighter, mismatch.symptom):
                    rest = without_any(seen.case.program, bug.patterns) or lighter.program
                    return bug, Case(rest, seen.case.config)
                case = lighter
        for bug in suspects:
            if self._explains_without_pattern(bug, case, mismatch.symptom):
                return bug, _without_faulty_part(Case(case.program, seen.case.config), bug)
        return Unexplained(seen, case, mismatch)

    def _without_pattern(self, case: Case, bug: Bug) -> Case | None:
        lighter = without_any(case.program, bug.patterns)
        return Case(lighter, case.config) if lighter and self._confirm(bug) else None

    def _explains_without_pattern(self, bug: Bug, case: Case, symptom: Symptom) -> bool:
        """The culprit runs in programs that lack the pattern, and a bug with no pattern is in every program."""
        if bug.culprit:
            ran = bug.culprit in self._runner.parts(case)
            return ran and is_cured(self._runner, case, symptom, bug.culprit) and self._confirm(bug)
        return not (all(bug.patterns) or symptom.is_failure) and bug.status != "known"


def _first_mismatch(case: Case, verdict: Verdict) -> Mismatch | None:
    """With a part switched off, the compiler may fail for that reason alone."""
    return next((each for each in verdict.mismatches if not (each.failure and case.config.disabled)), None)


def _is_suspect(bug: Bug, case: Case, mismatch: Mismatch) -> bool:
    in_forward = mismatch.observation and mismatch.observation.phase == "forward"
    comes_too_late = in_forward and bug.symptom.kind == "gradient"
    return bug.can_cause(mismatch.symptom) and bug.may_surface_at(case.config) and not comes_too_late


def _without(case: Case, bug: Bug) -> Case | None:
    lighter = without_any(case.program, bug.patterns)
    return Case(lighter, case.config) if lighter else _without_faulty_part(case, bug)


def _without_faulty_part(case: Case, bug: Bug) -> Case | None:
    if bug.culprit and bug.stage == "inductor" and bug.culprit not in case.config.disabled:
        return Case(case.program, without_part(case.config, bug.culprit))
    if bug.needs_compiled_autograd and case.config.compiled_autograd:
        return Case(case.program, replace(case.config, compiled_autograd=False))
    return None
