"""When two observed values count as the same, for generated programs and for a user's model alike."""

import decimal
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ...strategies.constructs.declared.dtypes import DTYPES
from ...strategies.constructs.registry import having
from ...strategies.ir.program import Program, dtypes
from ...strategies.ir.steps import calls
from ...strategies.ops import OPS
from .verdict import Kind, Observed, Symptom, Tensor, Tolerance

NONE_AGAINST_ZERO = "None against a zero gradient"
NONE_NESS = "None-ness"

TOLERANCE = {str(name): dtype.tolerance for name, dtype in DTYPES.items()}
# Compiled code may also be this many times as far from the baseline as eager is, or as rounding noise moves it.
SLACK = 4
NOISE_SAMPLES = 12
# A tolerance has three digits, so that a repro can print the very number.
_THREE_DIGITS = decimal.Context(prec=3, rounding=decimal.ROUND_DOWN)


class Baseline(NamedTuple):
    """What eager PyTorch says about one observed value."""

    eager: Observed
    float64: Observed
    # The coarsest that any op rounds to.
    dtype: str
    # The value in float64 runs that round at random as `dtype` might. They are slow, so they run only on demand.
    noisy: Callable[[], Iterable[Observed]]
    # No op rounds, so nothing excuses a difference.
    exact: bool = False


class Comparison(NamedTuple):
    symptom: Symptom | None
    tolerance: Tolerance = Tolerance()
    # It was beyond the tolerance, and rounding noise explains that.
    is_noise: bool = False


def compare(compiled: Observed, baseline: Baseline, kind: Kind, quality: str = "", unsettled: str = "") -> Comparison:
    """The one rule for compiled code. `kind`, `quality` and `unsettled` are those of the observation."""
    if form := difference_in_form(compiled, baseline.eager, quality=quality):
        return Comparison(Symptom("metadata" if form in ("shape", "dtype") else kind, form, unsettled=unsettled))
    if quality:
        return Comparison(None)
    comparison = _compare_numbers(compiled, baseline, kind)
    if comparison.symptom is None and not comparison.is_noise and (compiled is None) != (baseline.eager is None):
        return Comparison(Symptom("gradient", NONE_NESS, unsettled=NONE_AGAINST_ZERO))
    return comparison


def _compare_numbers(compiled: Observed, baseline: Baseline, kind: Kind) -> Comparison:
    eager = baseline.eager
    reference = eager if difference_in_form(baseline.float64, eager, dtypes=False) else baseline.float64
    # After an overflow, what becomes of infinities depends on the order of evaluation.
    finite = np.isfinite(gap(eager, reference))
    error, eagers_error, size = (np.where(finite, gap(value, reference), 0) for value in (compiled, eager, None))
    relative = 0 if baseline.exact else TOLERANCE[baseline.dtype]
    # Gradients may all be far below 1.
    absolute = _rounded_down(relative * min(1, size.max(initial=0)) + SLACK * eagers_error.max(initial=0))
    if (error <= absolute + relative * size).all():
        return Comparison(None)
    noise = 0 if baseline.exact else noise_around(reference, baseline.noisy(), finite)
    if error.max() <= noise:
        return Comparison(None, is_noise=True)
    return Comparison(Symptom(kind), Tolerance(absolute, relative, noise))


def noise_around(value: Observed, noisy: Iterable[Observed], where: np.ndarray | bool = True) -> float:
    """How far from `value` rounding may land. A noisy run that overflows would explain anything, so it is left out."""
    comparable = [other for other in noisy if not difference_in_form(other, value, dtypes=False)]
    moves = [np.where(where, gap(other, value), 0).max(initial=0) for other in comparable]
    return _rounded_down(SLACK * max(filter(np.isfinite, moves), default=0))


def _rounded_down(number: float) -> float:
    return float(_THREE_DIGITS.create_decimal(str(number)))


def precision(program: Program) -> str:
    """The coarsest dtype that it rounds to."""
    return "bfloat16" if "autocast" in program.settings.flags else max(dtypes(program), key=TOLERANCE.__getitem__)


def numbers(value: Observed) -> np.ndarray:
    tensors = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Tensor)]
    return np.concatenate([tensor.array.ravel() for tensor in tensors]) if tensors else np.zeros(0)


def gap(first: Observed, second: Observed) -> np.ndarray:
    """Elementwise distance. None counts as zeros, and NaN as infinitely far."""
    with np.errstate(invalid="ignore"):
        left, right = (0.0 if value is None else numbers(value) for value in (first, second))
        return np.nan_to_num(np.atleast_1d(np.abs(left - right)), nan=np.inf, posinf=np.inf)


def differs(value: Observed, reference: Observed, absolute: float, relative: float) -> bool:
    return bool((gap(value, reference) > absolute + relative * gap(None, reference)).any())


def difference_in_form(value: Observed, reference: Observed, dtypes: bool = True, quality: str = "") -> str | None:
    """How the two differ in anything but their numbers. `quality` names what a flag or a list of integers holds."""
    if quality and isinstance(reference, bool):
        return f"{quality} {'lost' if reference else 'gained'}" if value != reference else None
    if quality:
        return quality if value != reference and value is not None and reference is not None else None
    if isinstance(value, list) and isinstance(reference, list):
        if len(value) != len(reference):
            return "lost" if len(value) < len(reference) else "repeated"
        if value and isinstance(value[0], int):
            return "order" if value != reference else None
        pairs = zip(value, reference, strict=True)
        return next(filter(None, (difference_in_form(*pair, dtypes) for pair in pairs)), None)  # pyright: ignore[reportArgumentType]
    if isinstance(value, Tensor) and isinstance(reference, Tensor):
        if value.array.shape != reference.array.shape:
            return "shape"
        return "dtype" if dtypes and value.dtype != reference.dtype else None
    return None


def stays_exact(program: Program, eager: dict[str, Observed], reference: dict[str, Observed]) -> bool:
    """On integer data, whether no order of evaluation could round."""
    for call in calls(program.steps):
        if not OPS[call.op].exact or any(isinstance(option, float) for option in call.options.values()):
            return False
    if not having("rounds").isdisjoint(program.schedule.actions):
        return False
    limit = min(DTYPES[dtype].exact_below for dtype in dtypes(program))
    return all(
        not gap(eager[name], value).any() and gap(None, value).max(initial=0) < limit
        for name, value in reference.items()
    )
