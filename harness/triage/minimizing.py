"""Shrinks an unexplained mismatch with the cures on, and confirms what is left on unmodified torch."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...oracles.judge.verdict import Mismatch, Symptom
from ...strategies.ir.program import Program
from ..run.checker import Case
from .bug import Bug
from .curing import Curing
from .evidence import are_alike, largest_error
from .investigation import SHRINK_SECONDS, Investigation, Result
from .known import Entry
from .known_bugs import KnownBugs
from .runner import Runners
from .shrinking import Shrinker
from .uncured import Uncured


class Masked(NamedTuple):
    """It shows with cures on, but even shrunk not on unmodified torch: it lies behind a known bug, or in a cure."""

    case: Case
    symptom: Symptom
    # The names of the cures that it was first seen with.
    cures: Sequence[str]


class Minimizing:
    def __init__(
        self, runners: Runners, known: KnownBugs, case: Case, mismatch: Mismatch, applied: Sequence[str]
    ) -> None:
        """`applied` names the cures that the mismatch was seen with."""
        self._runners, self._known, self._applied = runners, known, applied
        self._case, self._mismatch = case, mismatch
        self._cures = Curing(runners, known, applied).to_shrink_with(case, mismatch.symptom)
        self._cured = runners.with_cures(known.cures(self._cures))
        # What the latest shrink ended at.
        self._shrunk_error = 0.0
        self._mending: list[Entry] = []

    def run(self, history: Sequence[Case], bugs: Sequence[Bug]) -> Result | Bug | Masked | list[Entry] | None:
        """A list holds the entries whose cures turned out to mend the shrunk program."""
        case, symptom, cured = self._case, self._mismatch.symptom, self._cured.warm
        others = [*bugs, *Uncured(cured, self._known).lookalikes(case, symptom)]
        if self._applied and not self._runners.warm.shows(case, symptom):
            with cured.impatient_if(symptom):
                case = Shrinker(cured, others, time.monotonic() + SHRINK_SECONDS).reduce(cured, case, symptom).case
            if not self._runners.warm.shows(case, symptom):
                return Masked(case, symptom, self._applied)
        investigation = Investigation(
            self._cured, self._mismatch, history, others, SHRINK_SECONDS, self._compared_with_known
        )
        found = investigation.run(case)
        if isinstance(found, Bug) and found.status == "known" and not (self._mending or symptom.is_failure):
            # A bug without a cure is still there to slide to, which shows as an error of another size.
            error = self._error(case, symptom)

            def is_as_wrong(program: Program, shown: Symptom) -> bool:
                return are_alike(error, self._error(Case(program, case.config), shown))

            if not are_alike(error, self._shrunk_error):
                found = replace(investigation, allowed=is_as_wrong).run(case)
        return self._mending or found

    def _error(self, case: Case, symptom: Symptom) -> float:
        return largest_error(self._cured.warm.check(case, with_jax=symptom.in_eager), symptom)

    def _compared_with_known(self, result: Result) -> Result | Bug:
        case, symptom, known = result.shrunk.case, result.shrunk.symptom, self._known
        self._shrunk_error = self._error(case, symptom)
        # The large program may have kept a cure from being tried, and a shrink in fresh processes has none on.
        cures = self._cures if self._cured.warm.shows(case, symptom) else []
        runner = self._runners.with_cures(known.cures(cures)).warm
        mismatch = runner.shows(case, symptom)
        self._mending = Curing(self._runners, known, cures).of_any(case, mismatch) if mismatch else []
        if self._mending:
            return self._mending[0].bug
        uncured = Uncured(runner, known)
        if bug := uncured.by_site(case, symptom, shrunk=True) or uncured.by_minimal(case, result.bug):
            return bug
        namesakes = (entry for entry in known.entries.values() if entry.signature == result.bug.signature)
        if not any(known.standing(entry).active for entry in namesakes):
            return result
        # The entry's error is that on unmodified torch, where a cured bug of the same program adds to it.
        return Uncured(self._runners.warm, known).by_minimal(case, result.bug) or replace(result, unlike_known=True)
