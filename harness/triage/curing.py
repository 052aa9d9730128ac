"""Finds the known bugs whose cures mend a mismatch."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ...oracles.judge.verdict import Mismatch, Symptom, Verdict
from ..minimize.pieces import likeness
from ..run.checker import Case
from ..run.pipelines import BackendConfig, bisection_order
from .evidence import is_mended
from .known import Entry, Reproducer
from .known_bugs import KnownBugs
from .precedents import Precedent
from .runner import Runner, Runners

_GUESSES = 3
# How many of the cures that mended alike mismatches are tried before those.
_PRECEDENTS = 2


@dataclass(frozen=True)
class Curing:
    runners: Runners
    known: KnownBugs
    # The names of the cures that the mismatch shows in spite of.
    applied: Sequence[str]

    def of_likely(self, case: Case, mismatch: Mismatch) -> list[Entry]:
        """Tries only the few entries that mended alike mismatches, or whose programs are much like this, each alone."""
        if mismatch.failure and (entries := self._of_error(case, mismatch)):
            return entries
        return self._at_own_stage(case, mismatch)

    def _of_error(self, case: Case, mismatch: Mismatch) -> list[Entry]:
        """An error's text says which cures to try, and then the rerun of the program is the only compile."""
        symptom = mismatch.symptom

        def is_like(each: Reproducer) -> bool:
            return bool(each.detail) and each.describes(symptom) and likeness(each.program, case.program) >= 0.5

        described = [entry for entry in self._ranked(case, symptom) if any(map(is_like, entry.reproducers))]
        # With no rerun, chance could mend it, so the error must be one that the entry's own programs raise.
        earlier = [entry for entry, _ in self._precedents(case, symptom) if entry in described]
        for entry in filter(self.known.has_active_cure, [*earlier, *described[:_GUESSES]]):
            verdict = self._check(case, [entry])
            if is_mended(verdict, mismatch) or self._has_moved_on(entry, verdict, symptom):
                return self._remembered(case, symptom, [entry])
        return []

    def _at_own_stage(self, case: Case, mismatch: Mismatch) -> list[Entry]:
        """Most known bugs lie at an early stage, where a compile is cheap."""
        symptom = mismatch.symptom
        for entry, config in self._guesses(case, symptom):
            there = Case(case.program, config)
            mended = self._check(there, []).showing(symptom) and is_mended(self._check(there, [entry]), mismatch)
            if mended and self.known.has_active_cure(entry):
                return self._remembered(there, symptom, [entry])
        return []

    def _guesses(self, case: Case, symptom: Symptom) -> Iterator[tuple[Entry, BackendConfig]]:
        yield from self._precedents(case, symptom)
        if not symptom.is_failure:
            yield from [
                (entry, config)
                for entry in self._ranked(case, symptom)
                for each in entry.reproducers
                if each.can_cause(symptom) and likeness(each.program, case.program) == 1
                if (config := each.config_in(case.config))
            ][:_GUESSES]

    def _precedents(self, case: Case, symptom: Symptom) -> list[tuple[Entry, BackendConfig]]:
        nearest = self.known.precedents.nearest(case.program, symptom)
        configs = bisection_order(case.config) if nearest else []
        usable = [each for each in nearest if each.name not in self.applied and each.config in configs]
        return [(self.known.entries[name], config) for name, config in usable[:_PRECEDENTS]]

    def _remembered(self, case: Case, symptom: Symptom, entries: list[Entry]) -> list[Entry]:
        if len(entries) == 1:
            self.known.precedents.add(case.program, symptom, Precedent(entries[0].name, case.config))
        return entries

    def of_any(self, case: Case, mismatch: Mismatch) -> list[Entry]:
        """The fewest entries whose active cures mend it."""

        def mends(entries: list[Entry]) -> bool:
            return is_mended(self._check(case, entries), mismatch)

        while ranked := self._harmless(case, mismatch.symptom):
            needed = _fewest(mends, ranked)
            # One that turns out not to be active is left out of the next round.
            if all(map(self.known.has_active_cure, needed)):
                is_proven = needed and self._mend_again(case, mismatch, needed)
                return self._remembered(case, mismatch.symptom, needed) if is_proven else []
        return []

    def _mend_again(self, case: Case, mismatch: Mismatch, entries: list[Entry]) -> bool:
        """A fault that shows only sometimes, such as a read of unwritten memory, seems mended by whatever is on."""
        if not is_mended(self._runner(entries).check_again(case), mismatch):
            return False
        return bool(self._runner([]).check_again(case).showing(mismatch.symptom))

    def to_shrink_with(self, case: Case, symptom: Symptom) -> list[str]:
        """All that there are, so that a shrink cannot slide to a known bug, unless they hide the symptom."""
        entries = self._harmless(case, symptom)
        keeps_it = entries and self._check(case, entries).showing(symptom)
        return [*self.applied, *(entry.name for entry in entries if keeps_it)]

    def _harmless(self, case: Case, symptom: Symptom) -> list[Entry]:
        """Without the few after which the case fails in a new way: a cure for another release may break any compile."""

        def failures(entries: list[Entry]) -> set[Symptom]:
            return {each.symptom for each in self._check(case, entries).mismatches if each.failure}

        def breaks(entries: list[Entry]) -> bool:
            return not failures(entries) <= failures([])

        entries = self._ranked(case, symptom)
        for _ in range(_GUESSES):
            if not (entries and (culprits := _fewest(breaks, entries))):
                break
            # If it breaks its own programs too, it is never tried again.
            self.known.standing(culprits[0])
            entries.remove(culprits[0])
        return entries

    def _check(self, case: Case, entries: list[Entry]) -> Verdict:
        return self._runner(entries).check(case, with_jax=False)

    def _runner(self, entries: list[Entry]) -> Runner:
        return self.runners.with_cures(self.known.cures([*self.applied, *(entry.name for entry in entries)])).warm

    def _has_moved_on(self, entry: Entry, verdict: Verdict, symptom: Symptom) -> bool:
        """Another failure may be the cure's doing, so the first must be just what the entry's programs raise."""
        failed = verdict.unsupported or any(each.failure for each in verdict.mismatches)
        if not failed or verdict.showing(symptom):
            return False
        return any(each.mismatch.symptom == symptom for each in self.known.shown(entry))

    def _ranked(self, case: Case, symptom: Symptom) -> list[Entry]:
        """Those with a cure left to try, the likeliest first. Eager runs take no cure."""
        if symptom.in_eager or case.config.backend == "torchscript":
            return []

        mended_before = {each.name for each in self.known.precedents.nearest(case.program, symptom)}

        def unlikeness(entry: Entry) -> tuple[bool, bool, float, bool, int]:
            return min(
                (
                    entry.name not in mended_before,
                    not each.can_cause(symptom),
                    -likeness(each.program, case.program),
                    each.stage != case.config.stage,
                    # A long program is less often alike by chance.
                    -len(each.stored_program),
                )
                for each in entry.reproducers
            )

        entries = filter(self.known.may_have_active_cure, self.known.entries.values())
        return sorted((entry for entry in entries if entry.name not in self.applied), key=unlikeness)


def _fewest(suffice: Callable[[list[Entry]], bool], ranked: list[Entry]) -> list[Entry]:
    """Empty if all of them together do not suffice."""
    needed: list[Entry] = []

    def suffice_up_to(end: int) -> bool:
        return suffice([*needed, *ranked[:end]])

    if suffice(ranked):
        while ranked and not (needed and suffice(needed)):
            # The last of the shortest run that will do is needed. That run is mostly short.
            limit = next((end for end in (1, 4, 16) if end < len(ranked) and suffice_up_to(end)), len(ranked))
            last = bisect.bisect_left(range(1, limit), True, key=suffice_up_to)
            needed.append(ranked[last])
            ranked = ranked[:last]
    return needed
