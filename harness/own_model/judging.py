"""Compares a compiled run of a user's model with eager and float64, by the rules that drawn programs are judged by."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from ...oracles.judge.compare import SLACK, TOLERANCE, difference_in_form, differs, gap, numbers
from ...oracles.judge.judge import NONE_AGAINST_ZERO, NONE_NESS
from ...oracles.judge.verdict import Observed, Symptom
from ..report.issue import shown
from ..under_test.noise import RoundingNoise
from .running import Backward, Call, Seen, changed_by_backward, observe

_NOISE_SAMPLES = 12


class Difference(NamedTuple):
    name: str
    symptom: Symptom
    lines: list[str]


class Judge:
    def __init__(self, call: Call, backward: Backward, precision: str, widens: bool, recomputes: bool) -> None:
        """Unless it `widens` to float64, eager is its own reference."""
        self.backward, self._precision, self._widens = backward, precision, widens
        self._observe = functools.partial(observe, call, backward, widen=widens)
        self.eager = observe(call, backward)
        self._reference = self._observe() if widens else self.eager
        # Eager repeats the effects of what it recomputes, and compiled code by design does not.
        self._repeated = set(changed_by_backward(self.eager) if recomputes else ())

    @functools.cached_property
    def _noisy(self) -> list[dict[str, Seen]]:
        dtype = getattr(torch, self._precision)
        return [self._observe(mode=RoundingNoise(dtype, seed)) for seed in range(_NOISE_SAMPLES)]

    def unsteady(self, call: Call) -> str | None:
        """What a second eager run gives otherwise. Noise would drift with it, and so cannot be asked."""
        tolerance = TOLERANCE[self._precision]
        for name, seen in observe(call, self.backward).items():
            first = self.eager.get(name, seen).value
            if seen.quality or not np.isfinite(numbers(first)).all():
                continue
            if difference_in_form(seen.value, first) or differs(seen.value, first, tolerance, tolerance):
                return name
        return None

    def differences(self, compiled: dict[str, Seen]) -> Iterator[Difference]:
        if missing := sorted(name for name in self.eager.keys() ^ compiled.keys() if name.startswith("output")):
            yield Difference(missing[0], Symptom("output"), ["only one of the two runs returns it"])
            return
        for name, eager in self.eager.items():
            if (
                name in compiled
                and name not in self._repeated
                and (symptom := self._symptom(name, eager, compiled[name].value))
            ):
                parties = {"float64": self._reference[name].value} if self._widens and not symptom.detail else {}
                parties |= {"eager": eager.value, "compiled": compiled[name].value}
                lines = [f"{who + ':':<10}{shown(value)}" for who, value in parties.items()]
                yield Difference(name, symptom, lines)

    def _symptom(self, name: str, eager: Seen, value: Observed) -> Symptom | None:
        if form := difference_in_form(value, eager.value, quality=eager.quality):
            return Symptom("metadata" if form in ("shape", "dtype") else eager.kind, form, unsettled=eager.unsettled)
        if eager.quality:
            return None
        if self._is_wrong(name, value):
            return Symptom(eager.kind)
        one_is_none = (value is None) != (eager.value is None)
        return Symptom("gradient", NONE_NESS, unsettled=NONE_AGAINST_ZERO) if one_is_none else None

    def _is_wrong(self, name: str, value: Observed) -> bool:
        eager, reference = self.eager[name].value, self._reference[name].value
        if difference_in_form(reference, eager, dtypes=False):
            reference = eager
        # After an overflow, what becomes of infinities depends on the order of evaluation.
        eagers_error = gap(eager, reference)
        finite = np.isfinite(eagers_error)

        def distance(other: Observed) -> np.ndarray:
            return np.where(finite, gap(other, reference), 0)

        size = 0 if reference is None else np.abs(np.where(finite, numbers(reference), 0))
        # A real model's gradients may all be far below 1.
        floor = min(1, np.max(size, initial=0))
        allowed = TOLERANCE[self._precision] * (floor + size) + SLACK * eagers_error[finite].max(initial=0)
        if not (distance(value) > allowed).any():
            return False
        comparable = (run[name].value for run in self._noisy)
        moves = [distance(other).max() for other in comparable if not difference_in_form(other, reference, False)]
        return bool(distance(value).max() > SLACK * max(filter(np.isfinite, moves), default=0))
