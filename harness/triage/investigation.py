"""Takes a mismatch that nothing explains, and works out a bug: how steady, where, how small, and whose."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ...oracles.judge.verdict import Mismatch, Symptom
from ...strategies.ir.program import Program
from ...strategies.tracing.validate import trace
from ..minimize.pattern_removal import is_stuck_with, without_any
from ..minimize.patterns import matches, sites
from ..run.checker import Case
from ..run.pipelines import Stage
from ..run.processes import cpu_seconds
from .bisect import locate, with_every_part
from .bug import Bug, Reruns, Status, signature
from .flakiness import FLAKY_TRIES, FreshProbe, count_reruns, needed_history, shortest_history
from .runner import Runners
from .shrinking import Shrinker, Shrunk

SHRINK_SECONDS = 120


@dataclass(frozen=True)
class Result:
    shrunk: Shrunk
    status: Status
    mismatch: Mismatch
    located: bool = True
    history: Sequence[Case] = ()
    reruns: Reruns = field(default_factory=Reruns)
    cpu_seconds: float = 0
    # A known finding has its signature, but is wrong in another way or by another amount.
    unlike_known: bool = False

    @property
    def stage(self) -> Stage | None:
        """The one at fault, which may be below the one where the bug shows."""
        return "aot" if self.shrunk.in_aot else self.shrunk.case.config.stage if self.located else None

    @property
    def bug(self) -> Bug:
        shrunk, config = self.shrunk, self.shrunk.case.config
        stage = config.stage if self.located else None
        unsteady = self.status == "flaky" or bool(self.history)
        if unsteady:
            # What such a program shrinks to is partly chance.
            how = "flaky" if self.status == "flaky" else "after other programs"
            name = f"{how} | {shrunk.symptom.kind} {shrunk.symptom.detail}".strip()
        else:
            name = signature(shrunk.symptom, stage, shrunk.culprit, shrunk.patterns[0], shrunk.interchangeable)
        name += f" | {config.own}" if config.own else ""
        name += " | unlike the known finding" if self.unlike_known else ""
        needs = config.compiled_autograd
        return Bug(name, self.status, shrunk.symptom, stage, needs, shrunk.patterns, shrunk.culprit, unsteady)


@dataclass
class Investigation:
    runners: Runners
    mismatch: Mismatch
    history: Sequence[Case] = ()
    others: Sequence[Bug] = ()
    # For each shrink.
    seconds: float = SHRINK_SECONDS
    # Gives the known bug that a shrunk result is, or else the result.
    compare: Callable[[Result], Result | Bug] = lambda result: result
    # A further test of each smaller program.
    allowed: Callable[[Program, Symptom], bool] = lambda *_: True
    _cpu_at_start: float = field(default_factory=cpu_seconds, init=False)

    @property
    def _symptom(self) -> Symptom:
        return self.mismatch.symptom

    def run(self, case: Case) -> Result | Bug | None:
        """An earlier bug if it turns out to be that one. None if it needs a part of the compiler switched off."""
        with self.runners.warm.impatient_if(self._symptom), self.runners.fresh.impatient_if(self._symptom):
            located = locate(self.runners.warm, case, self._symptom)
            found = self._steady(located) if located and self._shows_alone(located) else self._unsteady(case)
        self.runners.fresh.restart()
        if isinstance(found, Result) and not found.cpu_seconds:
            return replace(found, cpu_seconds=cpu_seconds() - self._cpu_at_start)
        return found

    def _shows_alone(self, case: Case) -> bool:
        """A flaky bug passes one test by luck too often."""
        times = FLAKY_TRIES if self._earlier_unsteady(flaky=True) else 1
        return all(FreshProbe(self.runners.fresh).shows(case, self._symptom) for _ in range(times))

    def _earlier_unsteady(self, flaky: bool) -> Bug | None:
        """The flaky bug, or else the stateful one, that has this symptom and so this signature."""
        alike = (bug for bug in reversed(self.others) if bug.unsteady and bug.symptom.can_cause(self._symptom))
        return next((bug for bug in alike if (bug.status == "flaky") == flaky), None)

    def _steady(self, case: Case) -> Result | Bug | None:
        shrunk = self._shrink_without_sliding(case)
        shrunk = replace(shrunk, case=with_every_part(shrunk.case))
        if case.config.disabled and not self.runners.warm.shows(shrunk.case, shrunk.symptom):
            return None
        preexisting = self.runners.on_baseline(shrunk.case, shrunk.symptom)
        status: Status = "unsettled" if self._symptom.unsettled else "preexisting" if preexisting else "new"
        result = Result(shrunk, status, self.mismatch, cpu_seconds=cpu_seconds() - self._cpu_at_start)
        if isinstance(result := self.compare(result), Bug):
            return result
        found = self._duplicate(case, result) or self._with_reruns(case, result)
        shrunk_again = isinstance(found, Result) and found.shrunk is not result.shrunk and not found.bug.unsteady
        return self.compare(found) if isinstance(found, Result) and shrunk_again else found

    def _duplicate(self, start: Case, result: Result) -> Bug | None:
        for bug in (bug for bug in self.others if bug.status == result.status):
            same = bug.signature == result.bug.signature or bug.is_reworded(result.bug)
            if same or _fits_untested_pattern(bug, start, result.shrunk):
                return bug.also_seen_as(result.shrunk.patterns)
        return None

    def _with_reruns(self, start: Case, result: Result) -> Result:
        shrunk, once = result.shrunk, FreshProbe(self.runners.fresh)
        reruns, mismatch = count_reruns(once, shrunk.case, shrunk.symptom)
        if mismatch is None:
            # The process that shrank it was spoilt by the candidates before.
            return self._in_fresh_processes(once, start, self._symptom)
        if reruns.shown < reruns.of:
            return self._in_fresh_processes(replace(once, tries=FLAKY_TRIES), shrunk.case, shrunk.symptom)
        return replace(result, reruns=reruns, mismatch=mismatch)

    def _shrink_without_sliding(self, case: Case) -> Shrunk:
        """A shrink may slide to another bug. Guards cost a compile a candidate, so they wait until it has."""
        runners = self.runners
        shrunk = self._shrinker().shrink(case, self._symptom)
        lowest = locate(runners.warm, shrunk.case, shrunk.symptom) or shrunk.case
        moved_down = lowest.config != case.config
        slid_down = moved_down and self._shows_without_pattern(case, shrunk)
        slid_to_old = runners.on_baseline(shrunk.case, shrunk.symptom) and not runners.on_baseline(case, self._symptom)

        def is_same_bug(program: Program, symptom: Symptom) -> bool:
            if slid_down and runners.warm.shows(Case(program, lowest.config), symptom):
                return False
            is_old = slid_to_old and runners.on_baseline(Case(program, case.config), symptom)
            return not is_old and self.allowed(program, symptom)

        if slid_down or slid_to_old:
            return replace(self._shrinker(), allowed=is_same_bug).shrink(case, self._symptom)
        return self._shrinker().shrink(lowest, shrunk.symptom) if moved_down else shrunk

    def _shows_without_pattern(self, case: Case, shrunk: Shrunk) -> bool:
        """A bug of an early stage may surface only later in a large program, which then needs its pattern too."""
        lighter = without_any(case.program, shrunk.patterns)
        return not lighter or self.runners.warm.shows(Case(lighter, case.config), self._symptom) is not None

    def _shrinker(self) -> Shrinker:
        return Shrinker(self.runners.warm, self.others, time.monotonic() + self.seconds, self.allowed)

    def _unsteady(self, case: Case) -> Result | Bug:
        case, symptom, fresh = with_every_part(case), self._symptom, self.runners.fresh
        flaky, alone = self._earlier_unsteady(flaky=True), FreshProbe(fresh, tries=FLAKY_TRIES)
        if alone.shows(case, symptom):
            return flaky or self._in_fresh_processes(alone, case, symptom)
        if self.history and (stateful := self._earlier_unsteady(flaky=False)):
            return stateful
        if (needed := needed_history(fresh, self.history, case, symptom)) is None:
            as_seen, never_again = Shrunk(case, symptom, finished=False), Reruns(0, FLAKY_TRIES)
            return flaky or Result(as_seen, "flaky", self.mismatch, located=False, reruns=never_again)
        needed = shortest_history(fresh, needed, case, symptom, time.monotonic() + self.seconds)
        return self._in_fresh_processes(FreshProbe(fresh, needed), case, symptom)

    def _in_fresh_processes(self, probe: FreshProbe, case: Case, symptom: Symptom) -> Result:
        located, baseline = locate(probe, case, symptom), self.runners.baseline
        shrunk = self._shrinker().reduce(probe, with_every_part(located or case), symptom)
        reruns, mismatch = count_reruns(probe, shrunk.case, symptom)
        status: Status = "flaky" if reruns.shown < reruns.of else "unsettled" if symptom.unsettled else "new"
        if status == "new" and baseline and replace(probe, runner=baseline).shows(shrunk.case, symptom):
            status = "preexisting"
        return Result(shrunk, status, mismatch or self.mismatch, located is not None, probe.history, reruns)


def _fits_untested_pattern(bug: Bug, start: Case, shrunk: Shrunk) -> bool:
    """Triage has tested neither the bugs of a lower stage, nor a pattern that it could not remove."""
    if not (bug.is_at(shrunk.case.config) and bug.can_cause(shrunk.symptom)):
        return False
    untested = shrunk.case.config != with_every_part(start).config or is_stuck_with(start.program, bug.patterns)
    found = sites(shrunk.case.program, trace(shrunk.case.program))
    return untested and any(matches(pattern, found) for pattern in bug.patterns)
