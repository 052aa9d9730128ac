"""Shrinks an unexplained mismatch with the cures on, and confirms what is left on unmodified torch."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...oracles.judge.verdict import Mismatch, Symptom
from ...strategies.ir.program import Program
from ..run.checker import Case
from .bug import Bug
from .curing import Curing
from .evidence import are_alike, largest_error
from .investigation import Investigation, Result
from .known import Entry
from .known_bugs import KnownBugs
from .runner import Runners
from .shrinking import Shrinker
from .uncured import Uncured

_SECONDS = 120


class Masked(NamedTuple):
    """It shows with cures on, but even shrunk not on unmodified torch: it lies behind a known bug, or in a cure."""

    symptom: Symptom


@dataclass
class Minimizing:
    runners: Runners
    known: KnownBugs
    # The names of the cures that the mismatch was seen with.
    applied: Sequence[str]
    # The entries whose cures turned out to mend the shrunk program.
    mending: list[Entry] = field(default_factory=list, init=False)

    def run(
        self, case: Case, mismatch: Mismatch, history: Sequence[Case], bugs: Sequence[Bug]
    ) -> Result | Bug | Masked | None:
        symptom, unmodified = mismatch.symptom, self.runners.warm
        self._cures = Curing(self.runners, self.known, self.applied).to_shrink_with(case, symptom)
        cured = self.runners.with_cures(self.known.cures(self._cures))
        self._runner = cured.warm
        others = [*bugs, *Uncured(cured.warm, self.known).lookalikes(case, symptom)]
        if self.applied and not unmodified.shows(case, symptom):
            with cured.warm.impatient_if(symptom):
                case = Shrinker(cured.warm, others, time.monotonic() + _SECONDS).reduce(cured.warm, case, symptom).case
            if not unmodified.shows(case, symptom):
                return Masked(symptom)
        investigation = Investigation(cured, mismatch, history, others, _SECONDS, self._compared_with_known)
        found = investigation.run(case)
        if not (isinstance(found, Bug) and found.status == "known") or self.mending or symptom.is_failure:
            return found
        # A bug without a cure is still there to slide to, which shows as an error of another size.
        error = self._error(case, symptom)
        if are_alike(error, self._shrunk_error):
            return found

        def is_as_wrong(program: Program, shown: Symptom) -> bool:
            return are_alike(error, self._error(Case(program, case.config), shown))

        return replace(investigation, allowed=is_as_wrong).run(case)

    def _error(self, case: Case, symptom: Symptom) -> float:
        return largest_error(self._runner.check(case, with_jax=symptom.in_eager), symptom)

    def _compared_with_known(self, result: Result) -> Result | Bug:
        case, symptom = result.shrunk.case, result.shrunk.symptom
        self._shrunk_error = self._error(case, symptom)
        # Another bug of the large program may have kept the cures from being tried.
        if mismatch := self._runner.shows(case, symptom):
            self.mending = Curing(self.runners, self.known, self._cures).of_any(case, mismatch)
        if self.mending:
            return self.mending[0].bug
        uncured = Uncured(self._runner, self.known)
        if bug := uncured.by_site(case, symptom, shrunk=True) or uncured.by_minimal(case, result.bug):
            return bug
        namesakes = (entry for entry in self.known.entries.values() if entry.signature == result.bug.signature)
        return replace(result, unlike_known=any(self.known.standing(entry).active for entry in namesakes))
