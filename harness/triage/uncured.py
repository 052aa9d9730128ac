"""Recognises the known bugs that have no cure here, by their programs."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from ...oracles.judge.verdict import Mismatch, Symptom
from ...strategies.ir.program import Program
from ..minimize.pattern_removal import without_any
from ..minimize.pieces import holds, likeness, pattern_of_minimal, piece_like
from ..run.checker import Case
from ..run.failures import is_specific
from .bisect import is_gone_without
from .bug import Bug
from .evidence import are_alike, is_gone, is_within, largest_error
from .investigation import Result
from .known import Entry, Reproducer
from .known_bugs import KnownBugs, Shown
from .runner import Runner
from .shrinking import Shrinker

_SECONDS_TO_SHRINK_A_REPRODUCER = 60


@dataclass(frozen=True)
class Uncured:
    runner: Runner
    known: KnownBugs

    def by_site(self, case: Case, symptom: Symptom, shrunk: bool = False) -> Bug | None:
        """An error is known by the function that raises it. One assertion may guard against many bugs, though, so the
        program must have all the traits of the entry's, or once shrunk half of them.
        """
        if not (symptom.is_failure and is_specific(symptom.detail)):
            return None
        least = 0.5 if shrunk else 1
        alike = [pair for pair in self._candidates(case, symptom) if likeness(pair[1].program, case.program) >= least]
        return next((_bug(*pair) for pair in self._shown(alike) if pair[1].mismatch.symptom == symptom), None)

    def by_piece(self, case: Case, mismatch: Mismatch) -> Bug | None:
        """A piece like the stored program fails alone as that does, and the mismatch is gone without it."""
        symptom = mismatch.symptom
        candidates = [pair for pair in self._at_stage(case, symptom) if self._may_be_in(case, pair[1])]
        for entry, shown in self._shown(candidates):
            bug, error = _bug(entry, shown), self._error(case, symptom)
            if bug.culprit and are_alike(error, shown.error) and self._needs(case, symptom, bug.culprit):
                return bug
            if not is_within(error, shown.error) or not self._piece_fails(case.program, shown):
                continue
            rest = without_any(case.program, bug.patterns)
            if rest and is_gone(self.runner.check(Case(rest, case.config), with_jax=symptom.in_eager), mismatch):
                return replace(bug, culprit=None)
        return None

    def by_minimal(self, case: Case, found: Bug) -> Bug | None:
        """`case` is what a mismatch shrank to, and `found` the bug that it would be."""
        for entry, shown in self._shown(self._at_stage(case, found.symptom)):
            if not is_within(error := self._error(case, found.symptom), shown.error):
                continue
            if self._piece_fails(case.program, shown) or (
                are_alike(error, shown.error) and self._signature(shown, case.program) == found.signature
            ):
                return replace(_bug(entry, shown), patterns=found.patterns)
        return None

    def lookalikes(self, case: Case, symptom: Symptom) -> list[Bug]:
        """Those that a shrink might slide to, active or not."""
        pairs = (pair for pair in self._candidates(case, symptom) if not self.known.may_have_active_cure(pair[0]))
        return [_bug_of(entry, each, symptom) for entry, each in pairs]

    def _candidates(self, case: Case, symptom: Symptom) -> list[tuple[Entry, Reproducer]]:
        pairs = ((entry, each) for entry in self.known.entries.values() for each in entry.reproducers)
        # An error may first show at an earlier stage than its reproducer's, but never before compiled autograd.
        possible = (pair for pair in pairs if case.config.compiled_autograd or not pair[1].needs_compiled_autograd)
        scripted = case.config.stage == "torchscript"
        return [
            (entry, each)
            for entry, each in possible
            if each.can_cause(symptom) and (symptom.in_eager or scripted == (each.stage == "torchscript"))
        ]

    def _at_stage(self, case: Case, symptom: Symptom) -> list[tuple[Entry, Reproducer]]:
        config = case.config
        pairs = [pair for pair in self._candidates(case, symptom) if _staged(*pair).may_surface_at(config)]
        if not (symptom.in_eager or symptom.detail) and self.runner.check(case, with_jax=False).jax_abstained:
            # Without JAX, a mistake of eager's that compiled code does not share looks like compiled code's.
            pairs += self._candidates(case, replace(symptom, in_eager=True))
        return pairs

    def _shown(self, candidates: list[tuple[Entry, Reproducer]]) -> Iterator[tuple[Entry, Shown]]:
        for entry, reproducer in candidates:
            yield from ((entry, each) for each in self.known.shown_without_cure(entry) if each.reproducer is reproducer)

    def _may_be_in(self, case: Case, reproducer: Reproducer) -> bool:
        return bool(reproducer.culprit) or holds(case.program, reproducer.program)

    def _needs(self, case: Case, symptom: Symptom, part: str) -> bool:
        return part in self.runner.parts(case) and is_gone_without(self.runner, case, symptom, part)

    def _error(self, case: Case, symptom: Symptom) -> float:
        return largest_error(self.runner.check(case, with_jax=symptom.in_eager), symptom)

    def _piece_fails(self, program: Program, shown: Shown) -> bool:
        if (piece := piece_like(shown.case.program, program)) is None:
            return False
        alone, symptom = Case(piece, shown.case.config), shown.mismatch.symptom
        return bool(self.runner.shows(alone, symptom)) and are_alike(self._error(alone, symptom), shown.error)

    def _signature(self, shown: Shown, found: Program) -> str | None:
        """That of a finding of the entry's bug, which leaves out what its program holds only by chance."""
        stored, signatures = shown.case.program, self.known.signatures
        # To work it out costs a shrink.
        if shown.reproducer.signature or max(likeness(stored, found), likeness(found, stored)) < 0.5:
            return shown.reproducer.signature
        if (key := shown.reproducer.stored_program) not in signatures:
            shrinker = Shrinker(self.runner, [], time.monotonic() + _SECONDS_TO_SHRINK_A_REPRODUCER)
            signatures[key] = Result(
                shrinker.shrink(shown.case, shown.mismatch.symptom), "known", shown.mismatch
            ).bug.signature
        return signatures[key]


def _staged(entry: Entry, reproducer: Reproducer) -> Bug:
    return replace(entry.bug, stage=reproducer.stage, needs_compiled_autograd=reproducer.needs_compiled_autograd)


def _bug_of(entry: Entry, reproducer: Reproducer, symptom: Symptom) -> Bug:
    patterns = (pattern_of_minimal(reproducer.program),)
    return replace(_staged(entry, reproducer), symptom=symptom, patterns=patterns, culprit=reproducer.culprit)


def _bug(entry: Entry, shown: Shown) -> Bug:
    return _bug_of(entry, shown.reproducer, shown.mismatch.symptom)
