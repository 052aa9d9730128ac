"""Takes a mismatch that nothing explains, and works out a bug: how steady, where, how small, and whose."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from ...oracles.judge.verdict import Mismatch, Symptom
from ...strategies.ir.program import Program
from ...strategies.tracing.validate import trace
from ..minimize.pattern_removal import is_stuck_with, without_any
from ..minimize.patterns import matches, sites
from ..run.checker import Case, Checker
from ..run.pipelines import BackendConfig
from ..run.processes import cpu_seconds
from .bisect import locate
from .bug import Bug, Reruns, Status, signature
from .flakiness import FLAKY_TRIES, FreshProbe, count_reruns, needed_history, shortest_history
from .shrinking import Shrinker, Shrunk

SHRINK_SECONDS = 120


@dataclass(frozen=True)
class Result:
    shrunk: Shrunk
    status: Status
    located: bool = True
    history: Sequence[Case] = ()
    reruns: Reruns = field(default_factory=Reruns)
    mismatch: Mismatch | None = None
    cpu_seconds: float = 0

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
        needs = config.compiled_autograd
        return Bug(name, self.status, shrunk.symptom, stage, needs, shrunk.patterns, shrunk.culprit, unsteady)


class Investigator:
    def __init__(
        self,
        bench: Checker,
        baseline: Checker | None,
        confirm: Callable[[Bug], bool] = lambda _: True,
        seconds: float = SHRINK_SECONDS,
    ) -> None:
        """`confirm` says whether an earlier bug is there on this torch."""
        self.bench, self.baseline, self.confirm, self._seconds = bench, baseline, confirm, seconds
        # Reruns have a checker of their own, so that the bench keeps its warm subject and all that it has compiled.
        self._fresh = Checker(bench.launcher)

    def on_baseline(self, case: Case, symptom: Symptom) -> bool:
        return bool(self.baseline and self.baseline.check(case, with_jax=symptom.in_eager).resembling(symptom))

    def investigate(
        self, case: Case, mismatch: Mismatch, history: Sequence[Case], others: Sequence[Bug]
    ) -> Result | Bug | None:
        """An earlier bug if it turns out to be that one. None if it needs a part of the compiler switched off."""
        symptom, start = mismatch.symptom, cpu_seconds()
        unsteady = {bug.status == "flaky": bug for bug in others if bug.unsteady and bug.symptom.can_cause(symptom)}
        flaky, stateful = unsteady.get(True), unsteady.get(False)
        with self.bench.impatient_if(symptom), self._fresh.impatient_if(symptom):
            config = locate(self.bench, case, symptom)
            # A flaky bug passes one test by luck too often.
            confirmations = range(FLAKY_TRIES if flaky else 1)
            if config and all(
                FreshProbe(self._fresh).shows(Case(case.program, config), symptom) for _ in confirmations
            ):
                result = self._steady(Case(case.program, config), symptom, others, start)
            else:
                result = self._unsteady(
                    Case(case.program, _whole(case.config)), symptom, history, others, flaky, stateful
                )
        self._fresh.restart()
        if not isinstance(result, Result):
            return result
        return replace(
            result, mismatch=result.mismatch or mismatch, cpu_seconds=result.cpu_seconds or cpu_seconds() - start
        )

    def _steady(self, case: Case, symptom: Symptom, others: Sequence[Bug], start: float) -> Result | Bug | None:
        shrunk = self._shrink_without_sliding(case, symptom, others)
        shrunk = replace(shrunk, case=Case(shrunk.case.program, _whole(shrunk.case.config)))
        if case.config.disabled and not self.bench.shows(shrunk.case, shrunk.symptom):
            return None
        old = self.on_baseline(shrunk.case, shrunk.symptom)
        status: Status = "unsettled" if symptom.unsettled else "preexisting" if old else "new"
        result = Result(shrunk, status, cpu_seconds=cpu_seconds() - start)
        found = sites(shrunk.case.program, trace(shrunk.case.program))
        moved_down = shrunk.case.config != _whole(case.config)
        for bug in (bug for bug in others if bug.status in (result.status, "known")):
            # Triage has tested neither the bugs of a lower stage, nor a pattern that it could not take out.
            alike = bug.is_at(shrunk.case.config) and bug.can_cause(shrunk.symptom)
            fits = alike and (moved_down or is_stuck_with(case.program, bug.patterns))
            same = bug.signature == result.bug.signature or bug.is_reworded(result.bug)
            if (same or (fits and any(matches(p, found) for p in bug.patterns))) and self.confirm(bug):
                return bug if bug.status == "known" else bug.also_seen_as(shrunk.patterns)
        reruns, mismatch = count_reruns(FreshProbe(self._fresh), shrunk.case, shrunk.symptom)
        if reruns.shown == reruns.of:
            return replace(result, reruns=reruns, mismatch=mismatch)
        # It is flaky, or the process that shrank it was spoilt by the candidates before.
        case, symptom = (shrunk.case, shrunk.symptom) if reruns.shown else (case, symptom)
        return self._in_fresh_processes(
            FreshProbe(self._fresh, tries=FLAKY_TRIES if reruns.shown else 1), case, symptom, others
        )

    def _shrink_without_sliding(self, case: Case, symptom: Symptom, others: Sequence[Bug]) -> Shrunk:
        """Tests for sliding cost a compile for each candidate, so they wait until it has happened."""
        shrunk = Shrinker(self.bench, others, self._deadline()).shrink(case, symptom)
        lower = locate(self.bench, shrunk.case, shrunk.symptom) or case.config
        # A bug of an early stage may surface only later in a large program. Then what it needs is needed there too.
        lighter = without_any(case.program, shrunk.patterns) if lower != case.config else None
        slid_down = lower != case.config and (not lighter or self.bench.shows(Case(lighter, case.config), symptom))
        slid_to_old = self.on_baseline(shrunk.case, shrunk.symptom) and not self.on_baseline(case, symptom)

        def same_bug(program: Program, seen: Symptom) -> bool:
            below = slid_down and self.bench.shows(Case(program, lower), seen)
            return not below and not (slid_to_old and self.on_baseline(Case(program, case.config), seen))

        if slid_down or slid_to_old:
            return Shrinker(self.bench, others, self._deadline(), same_bug).shrink(case, symptom)
        if lower != case.config:
            return Shrinker(self.bench, others, self._deadline()).shrink(
                Case(shrunk.case.program, lower), shrunk.symptom
            )
        return shrunk

    def _deadline(self) -> float:
        return time.monotonic() + self._seconds

    def _unsteady(
        self,
        case: Case,
        symptom: Symptom,
        history: Sequence[Case],
        others: Sequence[Bug],
        flaky: Bug | None,
        stateful: Bug | None,
    ) -> Result | Bug:
        """`flaky` and `stateful` are the earlier bugs of each sort that have this symptom, and so this signature."""
        alone = FreshProbe(self._fresh, tries=FLAKY_TRIES)
        if alone.shows(case, symptom):
            return flaky or self._in_fresh_processes(alone, case, symptom, others)
        if stateful and history:
            return stateful
        needed = needed_history(self._fresh, history, case, symptom)
        if needed is None:
            never_again = Reruns(0, FLAKY_TRIES)
            return flaky or Result(Shrunk(case, symptom, finished=False), "flaky", located=False, reruns=never_again)
        needed = shortest_history(self._fresh, needed, case, symptom, self._deadline())
        return self._in_fresh_processes(FreshProbe(self._fresh, needed), case, symptom, others)

    def _in_fresh_processes(self, probe: FreshProbe, case: Case, symptom: Symptom, others: Sequence[Bug]) -> Result:
        config = locate(probe, case, symptom)
        shrinker = Shrinker(probe, others, self._deadline())
        shrunk = shrinker.shrink(Case(case.program, _whole(config or case.config)), symptom)
        reruns, mismatch = count_reruns(probe, shrunk.case, symptom)
        status: Status = "flaky" if reruns.shown < reruns.of else "unsettled" if symptom.unsettled else "new"
        if status == "new" and self.baseline and replace(probe, checker=self.baseline).shows(shrunk.case, symptom):
            status = "preexisting"
        return Result(shrunk, status, config is not None, probe.history, reruns, mismatch)


def _whole(config: BackendConfig) -> BackendConfig:
    return msgspec.structs.replace(config, disabled=())
