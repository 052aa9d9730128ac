"""Remembers which cure mended which mismatch. That only orders the guesses: each is still tried."""

from collections import defaultdict, deque
from typing import NamedTuple

from ...oracles.judge.verdict import Symptom
from ...strategies.ir.program import Program
from ...strategies.tracing.validate import trace
from ..minimize.patterns import sites
from ..run.pipelines import BackendConfig

# For each symptom and cure, so that a long run's guesses cost no more than a short one's.
_KEPT = 16


class Precedent(NamedTuple):
    name: str
    # Where the mismatch showed, and was mended.
    config: BackendConfig


class Precedents:
    def __init__(self) -> None:
        self._traits: dict[Symptom, dict[Precedent, deque[frozenset[str]]]] = defaultdict(dict)

    def add(self, program: Program, symptom: Symptom, precedent: Precedent) -> None:
        self._traits[symptom].setdefault(precedent, deque(maxlen=_KEPT)).append(_traits(program))

    def nearest(self, program: Program, symptom: Symptom) -> list[Precedent]:
        """Those of this symptom, by how like this program the nearest of theirs was."""
        if not (earlier := self._traits.get(symptom)):
            return []
        own = _traits(program)
        return sorted(earlier, key=lambda each: min(len(own ^ traits) / len(own | traits) for traits in earlier[each]))


def _traits(program: Program) -> frozenset[str]:
    return frozenset(trait for site in sites(program, trace(program)) for trait in site.traits)
