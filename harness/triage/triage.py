"""Accounts for every mismatch in a program: each bug is cured or removed in turn, and what is left is run again."""

from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...oracles.judge.verdict import Mismatch, Verdict
from ...strategies.constructs.registry import having
from ...strategies.ir.edits import with_actions
from ...strategies.tracing.validate import is_valid
from ..minimize.pattern_removal import without_any
from ..run.checker import Case
from ..run.pipelines import EAGER
from ..run.widening import Check, check_widening
from .bisect import locate_mismatch, without_part
from .bug import Bug
from .curing import Curing
from .earlier import Earlier
from .investigation import Result
from .known import Entry
from .known_bugs import KnownBugs
from .minimizing import Masked, Minimizing
from .runner import Runners
from .uncured import Uncured

_MAX_BUGS_PER_PROGRAM = 8


class Sighting(NamedTuple):
    """A mismatch, with all that triage needs to work on it in another process."""

    case: Case
    mismatch: Mismatch
    # What the process under test had compiled before.
    history: Sequence[Case]
    # Those of earlier findings.
    bugs: Sequence[Bug]
    # Which of its program's bugs this is.
    number: int = 1
    # The names of the known bugs whose cures were on.
    cures: Sequence[str] = ()
    # Whether the case is still the one that was checked, with nothing taken out.
    whole: bool = True


class Unexplained(NamedTuple):
    seen: Sighting
    # At the cheapest config that shows it, and without the patterns of the bugs that it was tested against.
    case: Case
    mismatch: Mismatch
    # The program's other mismatches, which wait for this one.
    waiting: Sequence[Sighting] = ()


class Rerun(NamedTuple):
    """The verdict on the whole program with the cures of the known bugs that it has hit so far."""

    verdict: Verdict


Found = Result | Bug | Unexplained | Rerun | Masked


class _Explained(NamedTuple):
    bugs: list[Bug]
    # The case without them, if there is one.
    rest: Case | None
    cures: Sequence[str] = ()


class Triage:
    def __init__(self, runners: Runners, known: KnownBugs) -> None:
        self._runners, self._known = runners, known

    def recognize(self, checks: Sequence[Check], bugs: Sequence[Bug]) -> Iterator[Found]:
        """Yields each known bug and each of `bugs` that one program's checks hit, up to an unexplained mismatch."""
        # A bug in eager says nothing about compiled code, so each side is accounted for by itself.
        in_eager = [check._replace(case=Case(check.case.program, EAGER)) for check in checks]
        compiled = [check for check in checks if check.case.config != EAGER]
        return self._work_through([*_first_sighting(in_eager, bugs), *_first_sighting(compiled, bugs)])

    def minimize(self, unexplained: Unexplained) -> Iterator[Found]:
        """Yields what the mismatch turns out to be, and goes on with the rest of its program as `recognize` does."""
        seen, waiting = unexplained.seen, list(unexplained.waiting)
        minimizing = Minimizing(self._runners, self._known, unexplained.case, unexplained.mismatch, seen.cures)
        found, answer = minimizing.run(seen.history, seen.bugs), None
        if isinstance(found, list):
            answer = _cured(seen, found)
            yield from answer.bugs
        elif found is not None:
            yield found
            # The pattern of a program that is not fully shrunk says too little to remove the bug.
            bug = found.bug if isinstance(found, Result) and found.shrunk.finished else found
            answer = _removed(seen.case, bug) if isinstance(bug, Bug) else None
        if answer:
            waiting = [*(yield from self._check_rest(seen, answer)), *waiting]
        yield from self._work_through(waiting)

    def _work_through(self, sightings: list[Sighting]) -> Iterator[Found]:
        while sightings:
            first_seen = sightings.pop(0)
            seen, symptom = self._before_optimizer_step(first_seen), first_seen.mismatch.symptom
            with self._runners.warm.impatient_if(symptom), self._runners.curable.impatient_if(symptom):
                answer = self._account_for(seen)
            if isinstance(answer, Unexplained):
                yield answer._replace(waiting=sightings)
                return
            yield from answer.bugs
            if answer.cures:
                seen, answer = first_seen, answer._replace(rest=first_seen.case)
            sightings = [*(yield from self._check_rest(seen, answer)), *sightings]

    def _check_rest(self, seen: Sighting, answer: _Explained) -> Generator[Rerun, None, list[Sighting]]:
        """Returns the next mismatch, if there is one."""
        rest, cures = answer.rest, [*seen.cures, *answer.cures]
        if rest is None or any(bug.unsteady for bug in answer.bugs) or seen.number == _MAX_BUGS_PER_PROGRAM:
            return []
        runner, whole = self._with(cures).warm, seen.whole and rest == seen.case
        checks = check_widening(runner, rest, with_jax=rest.config == EAGER)
        if whole:
            yield Rerun(checks[0].verdict)
        bugs = {bug.signature: bug for bug in (*seen.bugs, *answer.bugs) if bug.status != "known"}
        # The history of a process with cures is no use on unmodified torch.
        going_on = {"number": seen.number + 1, "cures": cures, "whole": whole, **({"history": []} if cures else {})}
        return [each._replace(**going_on) for each in _first_sighting(checks, list(bugs.values()))]

    def _with(self, cures: Sequence[str]) -> Runners:
        return self._runners.with_cures(self._known.cures(cures))

    def _before_optimizer_step(self, seen: Sighting) -> Sighting:
        """After an optimizer's step, a wrong gradient first shows as a wrong output."""
        (program, config), symptom, runner = seen.case, seen.mismatch.symptom, self._with(seen.cures).warm
        actions = set(program.schedule.actions)
        if actions & having("trains") and (symptom.kind, symptom.detail) == ("output", ""):
            once = Case(with_actions(program, actions - having("trains")), config)
            needs_the_step = is_valid(once.program) and not runner.shows(once, symptom)
            if needs_the_step and (cause := runner.shows(once, replace(symptom, kind="gradient"))):
                return seen._replace(case=once, mismatch=cause, whole=False)
        return seen

    def _account_for(self, seen: Sighting) -> _Explained | Unexplained:
        """Tries the cheapest evidence first: what the mismatch looks like, then what it is like at its own stage."""
        runner = self._with(seen.cures).warm
        earlier = Earlier(runner, self._steady_bugs(seen))
        if answer := self._at_sight(seen, seen.case, seen.mismatch, earlier):
            return answer
        if (found := locate_mismatch(runner, seen.case, seen.mismatch)) is None:
            return Unexplained(seen, seen.case, seen.mismatch)
        case, mismatch = found
        if mismatch.symptom != seen.mismatch.symptom and (answer := self._at_sight(seen, case, mismatch, earlier)):
            return answer
        if entries := Curing(self._runners, self._known, seen.cures).of_any(case, mismatch):
            return _cured(seen, entries)
        if bug := Uncured(runner, self._known).by_piece(case, mismatch):
            return _removed(seen.case, bug)
        bug, lighter = earlier.by_removal(case, mismatch)
        if bug is None:
            return Unexplained(seen, lighter, mismatch)
        answer = _removed(seen.case, bug)
        return answer if answer.rest else _removed(Case(lighter.program, seen.case.config), bug)

    def _at_sight(self, seen: Sighting, case: Case, mismatch: Mismatch, earlier: Earlier) -> _Explained | None:
        if entries := Curing(self._runners, self._known, seen.cures).of_likely(case, mismatch):
            return _cured(seen, entries)
        if not mismatch.failure:
            return None
        bug = Uncured(earlier.runner, self._known).by_site(case, mismatch.symptom) or earlier.by_site(mismatch.symptom)
        return bug and _removed(seen.case, bug)

    def _steady_bugs(self, seen: Sighting) -> list[Bug]:
        """A bug that the baseline has too explains only a mismatch that the baseline has too."""
        bugs = [bug for bug in seen.bugs if not bug.unsteady]
        not_preexisting = [bug for bug in bugs if bug.status != "preexisting"]
        if bugs == not_preexisting or self._with(seen.cures).on_baseline(seen.case, seen.mismatch.symptom):
            return bugs
        return not_preexisting


def _first_sighting(checks: Sequence[Check], bugs: Sequence[Bug]) -> list[Sighting]:
    """The first mismatch on a case's own side, eager or compiled, if there is one."""
    for case, verdict, history in checks:
        for mismatch in verdict.mismatches:
            # With a part switched off, the compiler may fail for that reason alone.
            if mismatch.symptom.in_eager == (case.config == EAGER) and not (mismatch.failure and case.config.disabled):
                return [Sighting(case, mismatch, history, bugs)]
    return []


def _cured(seen: Sighting, entries: Sequence[Entry]) -> _Explained:
    further = [entry.name for entry in entries if entry.name not in seen.cures]
    return _Explained([entry.bug for entry in entries], seen.case if further else None, further)


def _removed(case: Case, bug: Bug) -> _Explained:
    lighter = without_any(case.program, bug.patterns)
    return _Explained([bug], Case(lighter, case.config) if lighter else _without_faulty_part(case, bug))


def _without_faulty_part(case: Case, bug: Bug) -> Case | None:
    if bug.culprit and bug.stage == "inductor" and bug.culprit not in case.config.disabled:
        return Case(case.program, without_part(case.config, bug.culprit))
    if bug.needs_compiled_autograd and case.config.compiled_autograd:
        return Case(case.program, replace(case.config, compiled_autograd=False))
    return None
