"""Compares a compiled run of a user's model with eager and float64, by the rule that generated programs are held to."""

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from ...oracles.judge.compare import (
    DOUBT,
    NOISE_RUNS,
    SLACK,
    TOLERANCE,
    Baseline,
    Comparison,
    compare,
    difference_in_form,
    differs,
    gap,
    numbers,
    share_off,
)
from ...oracles.judge.doubt import Doubt, doubt_of
from ...oracles.judge.precision import is_coarse
from ...oracles.judge.verdict import Observed, Symptom
from ..report.issue import shown
from ..under_test.noise import RoundingNoise
from .running import Backward, Call, Seen, changed_by_backward, observe


class Difference(NamedTuple):
    judge: "Judge"
    name: str
    symptom: Symptom
    lines: list[str]


def _is_residue(compiled: Observed, baseline: Baseline) -> bool:
    """Small, and most runs with noise move it by as much as itself, like the gradient of a bias before a norm."""
    size = max(gap(None, value).max(initial=0) for value in (compiled, baseline.float64))
    if size > DOUBT or len(runs := baseline.noisy()) < 2:
        return False
    return bool(size <= SLACK * np.median([gap(run, runs[0]).max(initial=0) for run in runs[1:]]))


class Judge:
    def __init__(self, call: Call, backward: Backward, precision: str, widens: bool, recomputes: bool) -> None:
        """Unless it `widens` to float64, eager is its own baseline."""
        self.call, self.backward, self.precision, self._widens = call, backward, precision, widens
        self._observe = functools.partial(observe, call.in_dtype(torch.float64) if widens else call, backward)
        self.eager = observe(call, backward)
        self._float64 = self._observe() if widens else self.eager
        # Eager repeats the effects of what it recomputes, and compiled code by design does not.
        self._repeated = set(changed_by_backward(self.eager) if recomputes else ())
        # By name, the worst doubt in which any compiled run has left a value.
        self.doubts: dict[str, Doubt] = {}

    @functools.cached_property
    def _noisy(self) -> list[dict[str, Seen]]:
        dtype = getattr(torch, self.precision)
        runs = [self._observe(mode=RoundingNoise(dtype, 0))]
        for sample in range(1, NOISE_RUNS):
            # Noise may move an operand out of an op's domain, as for `cholesky`.
            with contextlib.suppress(RuntimeError, ValueError):
                runs.append(self._observe(mode=RoundingNoise(dtype, sample)))
        return runs

    def unsteady(self) -> str | None:
        """What a second eager run gives otherwise. Noise would drift with it, and so cannot be asked."""
        tolerance = TOLERANCE[self.precision]
        for name, seen in observe(self.call, self.backward).items():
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
            baseline = Baseline(eager.value, self._float64.get(name, eager).value, self.precision, noisy)
            comparison = compare(value, baseline, eager.kind, eager.quality, eager.unsettled)
            if doubt := self._doubt(comparison, value, baseline):
                self.doubts[name] = max(doubt, self.doubts.get(name, doubt))
            if (symptom := comparison.symptom) and self._concerns_the_user(symptom, value, baseline):
                parties = {"float64": baseline.float64} if self._widens and not symptom.detail else {}
                parties |= {"eager": eager.value, "compiled": value}
                lines = [f"{who + ':':<10}{shown(seen)}" for who, seen in parties.items()]
                yield Difference(self, name, symptom, lines)

    def _doubt(self, comparison: Comparison, compiled: Observed, baseline: Baseline) -> Doubt:
        doubt = doubt_of(comparison)
        if doubt and not is_coarse(self.precision) and _is_residue(compiled, baseline):
            return Doubt.RESIDUE
        # As its own baseline, eager may be as far off as compiled code without showing it.
        return doubt if self._widens or self.precision == "float64" else min(doubt, Doubt.COARSE)

    def _concerns_the_user(self, symptom: Symptom, compiled: Observed, baseline: Baseline) -> bool:
        """A variant is only to settle numbers, and a constant that is rounded to float32 harms only float64."""
        if self.call.is_as_given:
            return True
        return not symptom.detail and share_off(compiled, baseline.float64) > TOLERANCE["float32"]

    def _noisy_values(self, name: str) -> list[Observed]:
        return [run[name].value for run in self._noisy if name in run]
