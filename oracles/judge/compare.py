"""When two observed values count as the same, for generated programs and for a user's model alike."""

import decimal
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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
# Twelve with noise, after one without.
NOISE_RUNS = 13
# A difference of more than this share of a tensor may be a real error, even where rounding explains it.
DOUBT = 0.02
# A tensor with no larger number may be what cancellation left of zeros, which have no shares.
_ZERO = 1e-9
# Numbers of about 1 that cancel leave less than this share of the tolerance.
_RESIDUE = 1e-3
# A tolerance has three digits, so that a repro can print the very number.
_THREE_DIGITS = decimal.Context(prec=3, rounding=decimal.ROUND_DOWN)


class Baseline(NamedTuple):
    """What eager PyTorch says about one observed value."""

    eager: Observed
    float64: Observed
    # The coarsest that any op rounds to.
    dtype: str
    # The value in float64 runs that, after the first, round at random as `dtype` might. They run only on demand.
    noisy: Callable[[], Sequence[Observed]]
    # No op rounds, so nothing excuses a difference.
    exact: bool = False


class Comparison(NamedTuple):
    symptom: Symptom | None
    tolerance: Tolerance = Tolerance()
    # It was beyond the tolerance, and rounding noise explains that.
    is_noise: bool = False
    # It passed, but with a difference that a real error of a few percent could be hiding in.
    in_doubt: bool = False


def compare(compiled: Observed, baseline: Baseline, kind: Kind, quality: str = "", unsettled: str = "") -> Comparison:
    """The one rule for compiled code. `kind`, `quality` and `unsettled` are those of the observation."""
    if form := difference_in_form(compiled, baseline.eager, quality=quality):
        return Comparison(Symptom("metadata" if form in ("shape", "dtype") else kind, form, unsettled=unsettled))
    if quality:
        return Comparison(None)
    comparison = _compare_numbers(compiled, _reference(baseline), baseline, kind)
    if comparison.symptom is None and not comparison.is_noise and (compiled is None) != (baseline.eager is None):
        return Comparison(Symptom("gradient", NONE_NESS, unsettled=NONE_AGAINST_ZERO))
    return comparison


def compare_with(compiled: Observed, independent: Observed, baseline: Baseline, kind: Kind) -> Comparison:
    """The same rule and the same allowance for rounding, about another party's answer in place of eager's."""
    if form := difference_in_form(compiled, independent, dtypes=False):
        return Comparison(Symptom(kind, form))
    if difference_in_form(independent, _reference(baseline), dtypes=False):
        baseline = Baseline(independent, independent, baseline.dtype, list, baseline.exact)
    return _compare_numbers(compiled, independent, baseline, kind)


def _reference(baseline: Baseline) -> Observed:
    return baseline.eager if difference_in_form(baseline.float64, baseline.eager, dtypes=False) else baseline.float64


def _compare_numbers(compiled: Observed, right: Observed, baseline: Baseline, kind: Kind) -> Comparison:
    eager, reference = baseline.eager, _reference(baseline)
    if _are_identical(compiled, right, eager, reference):
        return Comparison(None)
    # After an overflow, what becomes of infinities depends on the order of evaluation.
    finite = np.isfinite(gap(eager, reference))
    pairs = (compiled, right), (compiled, eager), (eager, reference), (None, right)
    error, from_eager, eagers_error, size = (np.where(finite, gap(*pair), 0) for pair in pairs)
    relative = 0 if baseline.exact else TOLERANCE[baseline.dtype]
    absolute = _rounded_down(relative * min(1, size.max(initial=0)) + SLACK * float(eagers_error.max(initial=0)))
    in_doubt = min(_share(error, size), _share(from_eager, size)) > DOUBT
    if (error <= absolute + relative * size).all():
        nothing_compared = kind == "gradient" and finite.size > 0 and not finite.any()
        return Comparison(None, in_doubt=in_doubt or nothing_compared)
    runs = [] if baseline.exact else baseline.noisy()
    moves = _moves(runs, reference, finite)
    if error.max() <= (noise := _allowed_by(moves)):
        return Comparison(None, is_noise=True, in_doubt=in_doubt)
    if runs[1:] and not moves and max(error.max(), size.max()) < relative * _RESIDUE:
        # No run with noise was finite, so nothing says whether this is what cancellation left.
        return Comparison(None, is_noise=True, in_doubt=True)
    return Comparison(Symptom(kind), Tolerance(absolute, relative, noise))


def _are_identical(*values: Observed) -> bool:
    """Finite, and the same to the last bit, as most values of a small program are."""
    first, *others = map(numbers, values)
    return all(other.tobytes() == first.tobytes() for other in others) and bool(np.isfinite(first).all())


def in_order_of(reference: list[Any], entries: list[Any]) -> list[Any]:
    """Each of a log's entries once, in the place of the reference's entry that it is nearest to."""
    left, ordered = list(entries), []
    for wanted in reference:
        distances = [gap(entry, wanted).max(initial=0) for entry in left]
        ordered.append(left.pop(int(np.argmin(distances))))
    return ordered


def share_off(value: Observed, reference: Observed) -> float:
    """The largest difference as a share of the reference's largest number, where that is finite."""
    size = gap(None, reference)
    return _share(*(np.where(np.isfinite(size), each, 0) for each in (gap(value, reference), size)))


def _share(error: np.ndarray, size: np.ndarray) -> float:
    largest = size.max(initial=0)
    return float(error.max(initial=0) / (largest if largest > _ZERO else 1))


def between_references(independent: Observed, exact: bool) -> Tolerance:
    """For eager in float64 against JAX, whose formulas may leave a little more of what cancels."""
    relative = 0 if exact else TOLERANCE["float64"]
    return Tolerance(_rounded_down(relative * np.clip(gap(None, independent).max(initial=0), _RESIDUE, 1)), relative)


def noise_in(runs: Sequence[Observed], like: Observed, where: np.ndarray | bool = True) -> float:
    """How far rounding may move a value from the first run."""
    return _allowed_by(_moves(runs, like, where))


def _moves(runs: Sequence[Observed], like: Observed, where: np.ndarray | bool) -> list[float]:
    """The finite ones. A run that overflows would explain anything."""
    if not runs or difference_in_form(runs[0], like, dtypes=False):
        return []
    comparable = [run for run in runs[1:] if not difference_in_form(run, like, dtypes=False)]
    moves = [np.where(where, gap(run, runs[0]), 0).max(initial=0) for run in comparable]
    return list(filter(np.isfinite, moves))


def _allowed_by(moves: Sequence[float]) -> float:
    return _rounded_down(SLACK * max(moves, default=0))


def _rounded_down(number: float) -> float:
    return float(_THREE_DIGITS.create_decimal(str(number)))


def numbers(value: Observed) -> np.ndarray:
    if isinstance(value, Tensor):
        return value.array.ravel()
    tensors = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Tensor)]
    return np.concatenate([tensor.array.ravel() for tensor in tensors]) if tensors else np.zeros(0)


def gap(first: Observed, second: Observed) -> np.ndarray:
    """Elementwise distance. None counts as zeros, and NaN as infinitely far."""
    with np.errstate(invalid="ignore"):
        left, right = (0.0 if value is None else numbers(value) for value in (first, second))
        return np.fmin(np.atleast_1d(np.abs(left - right)), np.inf)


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
