"""Says which known bugs the torch under test has, and which cures mend them there."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

from ...oracles.judge.verdict import Mismatch, Verdict
from ...strategies.constructs.registry import features
from ...strategies.tracing.validate import trace
from ..run.checker import Case
from ..run.pipelines import BackendConfig, Pipeline
from .evidence import NEGLIGIBLE, errors_of, is_mended, largest_error
from .known import ACTIVE, Entry, Reproducer, Standing
from .precedents import Precedents
from .runner import Runners

# A program's data are fixed, so only rounding moves its errors.
_STEADY_WITHIN = 0.05


class Shown(NamedTuple):
    """A reproducer that has just failed."""

    reproducer: Reproducer
    case: Case
    pipeline: Pipeline
    mismatch: Mismatch
    verdict: Verdict

    @property
    def error(self) -> float:
        return largest_error(self.verdict, self.mismatch.symptom)


class Proven(Protocol):
    """The entries whose cures earlier runs have seen to be active on this very build."""

    def __contains__(self, entry: Entry, /) -> bool: ...

    def add(self, entry: Entry, /) -> None: ...


class KnownBugs:
    """A reproducer costs a compile, so it runs only when its entry would first explain a mismatch."""

    def __init__(
        self,
        entries: Iterable[Entry],
        runners: Runners,
        tops: Mapping[Pipeline, BackendConfig],
        lacking: Collection[str] = (),
        proven: Proven | None = None,
    ) -> None:
        self._runners, self._tops, self._lacking, self._proven = runners, tops, lacking, proven
        self.entries = {entry.name: entry for entry in entries}
        self._shown: dict[str, list[Shown]] = {}
        # By the stored form of a reproducer that has none of its own.
        self.signatures: dict[str, str] = {}
        # By an entry's name, for those that this worker or another has tried.
        self.standings: dict[str, Standing] = {}
        self.precedents = Precedents()

    def cures(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self.entries[name].cure for name in sorted(names)}

    def has_active_cure(self, entry: Entry) -> bool:
        return bool(entry.cure) and self.standing(entry).cure == ACTIVE

    def may_have_active_cure(self, entry: Entry) -> bool:
        """As far as can be said with nothing run."""
        if standing := self.standings.get(entry.name):
            return standing.cure == ACTIVE
        return bool(entry.cure) and entry.name not in self._runners.curable.misfits

    def standing(self, entry: Entry) -> Standing:
        if entry.name not in self.standings:
            self.standings[entry.name] = self._standing(entry)
        return self.standings[entry.name]

    def shown(self, entry: Entry) -> list[Shown]:
        if entry.name not in self._shown:
            self._shown[entry.name] = [shown for each in entry.reproducers if (shown := self._reproduce(each))]
        return self._shown[entry.name]

    def shown_without_cure(self, entry: Entry) -> list[Shown]:
        """Its failing programs, if they are all that there is to know the bug by."""
        standing = self.standing(entry)
        return list(filter(_is_as_recorded, self.shown(entry))) if standing.active and standing.cure != ACTIVE else []

    def _standing(self, entry: Entry) -> Standing:
        if entry.cure and self._proven is not None and entry in self._proven:
            return Standing(True, ACTIVE)
        shown = self.shown(entry)
        as_recorded = any(map(_is_as_recorded, shown))
        if not (shown and entry.cure):
            return Standing(as_recorded)
        cured = self._runners.with_cures(self.cures([entry.name])).warm
        pairs = [(each, cured.check(each.case, with_jax=each.mismatch.symptom.in_eager)) for each in shown]
        if misfit := self._runners.curable.misfits.get(entry.name):
            return Standing(as_recorded, f"it does not fit this torch: {misfit}")
        uncured = [(each, after) for each, after in pairs if after.mismatches or not is_mended(after, each.mismatch)]
        if not uncured:
            if self._proven is not None:
                self._proven.add(entry)
            return Standing(True, ACTIVE)
        # If it leaves other wrong values, it has mended its bug and uncovered one that nothing may excuse.
        uncovers = any(_errors(after) not in ([], _errors(each.verdict)) for each, after in uncured)
        return Standing(as_recorded and not uncovers, "its programs fail with it too")

    def _reproduce(self, reproducer: Reproducer) -> Shown | None:
        for pipeline, case in self._cases(reproducer):
            verdict = self._runners.warm.check(case, with_jax=reproducer.stage == "eager")
            if mismatch := next((each for each in verdict.mismatches if reproducer.describes(each.symptom)), None):
                return Shown(reproducer, case, pipeline, mismatch, verdict)
        return None

    def _cases(self, reproducer: Reproducer) -> Iterator[tuple[Pipeline, Case]]:
        program = reproducer.program
        if features(program, trace(program)).isdisjoint(self._lacking):
            for pipeline, top in self._tops.items():
                if config := reproducer.config_in(top):
                    yield pipeline, Case(program, config)


def _errors(verdict: Verdict) -> list[object]:
    return [(each.symptom, errors_of(verdict, each.symptom)) for each in verdict.mismatches if not each.failure]


def _is_as_recorded(shown: Shown) -> bool:
    recorded = shown.reproducer.errors
    errors = errors_of(shown.verdict, shown.mismatch.symptom).items() if recorded else ()
    return all(
        math.isclose(error, recorded.get(name, 0), rel_tol=_STEADY_WITHIN, abs_tol=NEGLIGIBLE) for name, error in errors
    )
