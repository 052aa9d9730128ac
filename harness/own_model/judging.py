"""Compares a compiled run of a user's model with eager and float64, by the rule that generated programs are held to."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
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
from ...oracles.judge.verdict import Failure, Kind, Observed, Symptom
from ..report.issue import shown
from .calls import Backward
from .modes import Noise
from .reach import is_users
from .reference import Reference
from .running import AFTER_BACKWARD, AFTER_CALL, Place, Run, Seen, observe
from .values import deciding, distance, filled

_RUNS_FOR_RESIDUE = 5
_NUMBERS_SHOWN = 4


@dataclass(frozen=True)
class Difference:
    name: str
    symptom: Symptom
    # What each party gave, where they differ most.
    values: dict[str, str] = field(default_factory=dict)
    place: Place | None = None
    # A distance from eager that compiled code exceeds, and that rounding does not.
    limit: float = 0
    # The party that gave no gradient at all, if one did.
    missing: str = ""
    failure: Failure | None = None


class Row(NamedTuple):
    """The errors are shares of the baseline's largest number."""

    name: str
    kind: Kind
    error: float
    # None where eager is the baseline.
    eagers_error: float | None
    is_wrong: bool


@dataclass
class Judgement:
    differences: list[Difference] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    doubts: dict[str, Doubt] = field(default_factory=dict)

    @property
    def wrong(self) -> list[Difference]:
        return [each for each in self.differences if not each.symptom.unsettled]


class Judge:
    def __init__(self, reference: Reference, backward: Backward) -> None:
        self.call, self.reference, self.backward = reference.to_compile, reference, backward
        self.precision = reference.survey.precision
        self._baseline_call = reference.call.in_dtype(torch.float64) if reference.widens else reference.call
        eager = observe(reference.call, backward)
        self._eager, self.cotangents = eager.seen, eager.cotangents
        self.roots_without_history = eager.roots_without_history
        self._float64 = observe(self._baseline_call, backward).seen if reference.widens else self._eager
        self._left_out = set(self._differing_by_design())
        # For each run with noise so far, how far it moved each value.
        self._moves: list[dict[str, float]] = []

    def _differing_by_design(self) -> Iterator[str]:
        if self.reference.overwrites:
            yield from (name for name in self._eager if name.endswith(AFTER_BACKWARD))
        if not self.reference.survey.recomputes:
            return
        # Eager repeats the effects of what it recomputes, and compiled code does not.
        for name, after in self._eager.items():
            if distance(after.value, self._eager.get(name.replace(AFTER_BACKWARD, AFTER_CALL), after).value):
                yield name
        if not self.reference.roots:
            # The call ran its backward pass itself, so no value from before that is known.
            modules = self.call.snapshot.modules.items()
            buffers = {
                f"{path}.{name}".lstrip(".") for path, m in modules for name, _ in m.named_buffers(recurse=False)
            }
            for name, seen in self._eager.items():
                if seen.kind == "effect" or (seen.kind == "state" and seen.place.tensors[0] in buffers):
                    yield name

    def unsteady(self) -> str | None:
        """What a second eager run gives otherwise. Noise would drift with it, and so cannot be asked."""
        tolerance = TOLERANCE[self.precision]
        for name, seen in observe(self.reference.call, self.backward).seen.items():
            first = self._eager.get(name, seen).value
            if seen.quality or seen.value is first:
                continue
            again, once, _ = deciding(seen.value, first, first, tolerance)
            if np.isfinite(numbers(once)).all() and (
                difference_in_form(again, once) or differs(again, once, tolerance, tolerance)
            ):
                return name
        return None

    def judge(self, run: Run) -> Judgement:
        found, compiled = Judgement(), run.seen
        both = self._eager | {name: seen for name, seen in compiled.items() if name not in self._eager}
        for name, seen in both.items():
            if name in self._left_out:
                continue
            if name in self._eager and name in compiled:
                self._compare(name, seen, compiled[name], found)
            elif seen.kind == "output":
                values = {"eager" if name in compiled else "compiled": "it is not returned"}
                return Judgement([Difference(name, Symptom("output"), values)])
            elif seen.kind == "alias" and all(self._is_in_both(tensor, run) for tensor in seen.place.tensors):
                eager, ours = (seen._replace(value=name in each) for each in (self._eager, compiled))
                self._compare(name, eager, ours, found)
            elif seen.kind == "gradient" and name in self._eager and isinstance(seen.value, torch.Tensor):
                self._compare(name, seen, seen._replace(value=None), found)
            elif seen.kind == "state" and name in self._eager and self._is_not_stored(name, seen, run):
                values = {"eager": "it is stored", "compiled": "it is not stored"}
                found.differences.append(Difference(name, Symptom("state", "lost"), values, seen.place))
        return found

    def _is_not_stored(self, name: str, eager: Seen, run: Run) -> bool:
        """Whether eager's call leaves a tensor in a place that the compiled call leaves empty."""
        (path,), survey = eager.place.tensors, self.reference.survey
        if eager.place.after_backward or path in run.second_names or (survey.recomputes and not self.reference.roots):
            return False
        owners = [each for each in self.call.snapshot.modules if path.startswith(f"{each}.") or not each]
        owner = self.call.snapshot.modules[max(owners, key=len)] if owners else None
        # A library's module may ask whether it is being compiled, and then keep no cache.
        if owner is not None and not is_users(type(owner)):
            return False
        # A key may be an address, which no two runs share.
        return name in observe(self.reference.call, self.backward).seen

    def _is_in_both(self, tensor: str, run: Run) -> bool:
        return all(f"{tensor}.requires_grad" in each for each in (self._eager, run.seen))

    def _compare(self, name: str, eager: Seen, compiled: Seen, found: Judgement) -> None:
        if compiled.value is eager.value:
            # Nothing has written it.
            return
        wide = self._float64.get(name, eager).value
        # An index or a token is not rounded, though noise may still change it.
        is_integer = isinstance(t := eager.value, torch.Tensor) and not (t.is_floating_point() or t.is_complex())
        precision = "float64" if is_integer else self.precision
        value, of_eager, of_float64 = deciding(compiled.value, eager.value, wide, TOLERANCE[precision])
        noisy = functools.partial(self._noisy, name, value, of_float64)
        baseline = Baseline(of_eager, of_float64, precision, noisy)
        comparison = compare(value, baseline, eager.kind, eager.quality, eager.unsettled)
        if doubt := self._doubt(name, comparison, value, baseline):
            found.doubts[name] = doubt
        symptom = comparison.symptom
        symptom = symptom if symptom and self._concerns_the_user(symptom, value, baseline) else None
        if symptom:
            found.differences.append(self._difference(name, symptom, eager.place, value, baseline, comparison))
        has_numbers = not eager.quality and len(numbers(of_eager)) + len(numbers(value))
        if has_numbers and not (symptom and symptom.detail) and not self._repeats(name, eager):
            right = of_eager if difference_in_form(of_float64, of_eager, dtypes=False) else of_float64
            eagers_error = share_off(of_eager, right) if self.reference.widens else None
            found.rows.append(Row(name, eager.kind, share_off(value, right), eagers_error, bool(symptom)))

    def _repeats(self, name: str, eager: Seen) -> bool:
        """Whether it is a value that the backward pass has left as it was."""
        earlier = name.removesuffix(AFTER_BACKWARD)
        return earlier != name and any(
            each in self._eager and self._eager[each].value is eager.value for each in (earlier, earlier + AFTER_CALL)
        )

    def _difference(
        self, name: str, symptom: Symptom, place: Place, value: Observed, baseline: Baseline, comparison: Comparison
    ) -> Difference:
        parties = {"float64": baseline.float64} if self.reference.widens and not symptom.detail else {}
        parties |= {"eager": baseline.eager, "compiled": value}
        if symptom.detail:
            return Difference(name, symptom, {who: _form(each, symptom.detail) for who, each in parties.items()}, place)
        apart = np.where(np.isfinite(gap(None, baseline.eager)), gap(value, baseline.eager), 0)
        worst = np.argsort(-apart, kind="stable")[:_NUMBERS_SHOWN]
        values = {who: _at(each, worst, len(apart)) for who, each in parties.items()}
        absolute, relative, noise = comparison.tolerance
        size = np.nan_to_num(gap(None, baseline.eager), posinf=0).max(initial=0)
        limit = min(2 * max(absolute + relative * size, noise), apart.max(initial=0) / 2)
        missing = next((who for who in ("eager", "compiled") if parties[who] is None), "")
        return Difference(name, symptom, values, place, float(f"{limit:.2g}"), missing)

    def _doubt(self, name: str, comparison: Comparison, compiled: Observed, baseline: Baseline) -> Doubt:
        doubt = doubt_of(comparison)
        if doubt and not is_coarse(self.precision) and self._is_residue(name, compiled, baseline):
            return Doubt.RESIDUE
        # As its own baseline, eager may be as far off as compiled code without showing it.
        return doubt if self.reference.widens or self.precision == "float64" else min(doubt, Doubt.COARSE)

    def _is_residue(self, name: str, compiled: Observed, baseline: Baseline) -> bool:
        """Small, and most runs with noise move it by as much as itself, like the gradient of a bias before a norm."""
        size = max(gap(None, value).max(initial=0) for value in (compiled, baseline.float64))
        if size > DOUBT:
            return False
        while len(self._moves) < _RUNS_FOR_RESIDUE:
            self._add_noisy_run()
        moves = [run[name] for run in self._moves if name in run]
        return bool(moves and size <= SLACK * np.median(moves))

    def _concerns_the_user(self, symptom: Symptom, compiled: Observed, baseline: Baseline) -> bool:
        """A variant is only to settle numbers, and a constant that is rounded to float32 harms only float64."""
        if self.call.is_as_given:
            return True
        return not symptom.detail and share_off(compiled, baseline.float64) > TOLERANCE["float32"]

    def _noisy(self, name: str, compiled: Observed, reference: Observed) -> list[Observed]:
        """Stands in for runs with noise: zeros, and then how far each has moved. They stop once one explains it."""

        def moves() -> list[float]:
            return [run[name] for run in self._moves if np.isfinite(run.get(name, np.inf))]

        can_compare = not difference_in_form(compiled, reference, dtypes=False)
        error = np.where(np.isfinite(gap(None, reference)), gap(compiled, reference), 0).max() if can_compare else 0
        while (
            len(self._moves) < NOISE_RUNS - 1 and np.isfinite(error) and (SLACK - 1) * max(moves(), default=0) < error
        ):
            self._add_noisy_run()
        return [filled(reference, move) for move in (0, *moves())]

    def _with_noise(self, sample: int) -> dict[str, Seen]:
        return observe(self._baseline_call, self.backward, mode=Noise(getattr(torch, self.precision), sample)).seen

    @functools.cached_property
    def _without_noise(self) -> dict[str, Seen]:
        return {name: seen for name, seen in self._with_noise(0).items() if not seen.quality}

    def _add_noisy_run(self) -> None:
        still, moves = self._without_noise, {}
        # Noise may move an operand out of an op's domain, as for `cholesky`.
        with contextlib.suppress(RuntimeError, ValueError, IndexError):
            run = self._with_noise(len(self._moves) + 1)
            moves = {name: distance(run[name].value, seen.value) for name, seen in still.items() if name in run}
        self._moves.append(moves)


def _at(value: Observed, places: np.ndarray, size: int) -> str:
    if value is None or len(numbers(value)) != size:
        return shown(value)
    return ", ".join(f"{number:.9g}" for number in numbers(value)[places])


def _form(value: Observed, detail: str) -> str:
    if isinstance(value, list) and detail in ("lost", "repeated"):
        return f"{len(value)} entries"
    if isinstance(value, tuple) and detail in ("shape", "dtype"):
        return value.dtype if detail == "dtype" else str(list(value.array.shape))
    return shown(value)
