"""Compares a compiled run of a user's model with eager and float64, by the rule that generated programs are held to."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from ...oracles.judge.compare import NOISE_SAMPLES, TOLERANCE, Baseline, compare, difference_in_form, differs, numbers
from ...oracles.judge.verdict import Observed, Symptom
from ..report.issue import shown
from ..under_test.noise import RoundingNoise
from .running import Backward, Call, Seen, changed_by_backward, observe


class Difference(NamedTuple):
    judge: "Judge"
    name: str
    symptom: Symptom
    lines: list[str]


class Judge:
    def __init__(self, call: Call, backward: Backward, precision: str, widens: bool, recomputes: bool) -> None:
        """Unless it `widens` to float64, eager is its own baseline."""
        self.backward, self._precision, self._widens = backward, precision, widens
        self._observe = functools.partial(observe, call, backward, widen=widens)
        self.eager = observe(call, backward)
        self._float64 = self._observe() if widens else self.eager
        # Eager repeats the effects of what it recomputes, and compiled code by design does not.
        self._repeated = set(changed_by_backward(self.eager) if recomputes else ())

    @functools.cached_property
    def _noisy(self) -> list[dict[str, Seen]]:
        dtype = getattr(torch, self._precision)
        return [self._observe(mode=RoundingNoise(dtype, seed)) for seed in range(NOISE_SAMPLES)]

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
            yield Difference(self, missing[0], Symptom("output"), ["only one of the two runs returns it"])
            return
        for name, eager in self.eager.items():
            if name not in compiled or name in self._repeated:
                continue
            value, noisy = compiled[name].value, functools.partial(self._noisy_values, name)
            baseline = Baseline(eager.value, self._float64.get(name, eager).value, self._precision, noisy)
            if symptom := compare(value, baseline, eager.kind, eager.quality, eager.unsettled).symptom:
                parties = {"float64": baseline.float64} if self._widens and not symptom.detail else {}
                parties |= {"eager": eager.value, "compiled": value}
                lines = [f"{who + ':':<10}{shown(seen)}" for who, seen in parties.items()]
                yield Difference(self, name, symptom, lines)

    def _noisy_values(self, name: str) -> list[Observed]:
        return [run[name].value for run in self._noisy]
