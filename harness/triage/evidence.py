"""What a verdict proves about a mismatch: that it is gone, and how large it is."""

from ...oracles.judge.compare import difference_in_form, gap
from ...oracles.judge.verdict import Mismatch, Symptom, Verdict

# Relative errors count as alike within this factor, and so do all that are negligible.
_FACTOR = 20
NEGLIGIBLE = 1e-6


def is_gone(verdict: Verdict, mismatch: Mismatch) -> bool:
    """Only a run that got as far as the mismatch, and made the same comparison, shows that."""
    return is_mended(verdict, mismatch) and not (verdict.refused and _phase(mismatch) == "backward")


def is_mended(verdict: Verdict, mismatch: Mismatch) -> bool:
    """Gone, or clearly refused: what some bugs lack is a check that eager has."""
    if verdict.invalid or verdict.showing(mismatch.symptom):
        return False
    if mismatch.symptom.in_eager:
        abstained = "jax" in mismatch.values and verdict.jax_abstained
        return not (abstained or any(each.failure and each.symptom.in_eager for each in verdict.mismatches))
    phases = [each.failure.phase for each in verdict.mismatches if each.failure]
    cut_short = any(phase in ("forward", _phase(mismatch)) for phase in phases)
    # A refusal may come before the first graph, and only the compiler makes one.
    return bool(verdict.compiled or verdict.refused) and not (cut_short or verdict.unsupported)


def _phase(mismatch: Mismatch) -> str:
    where = mismatch.observation or mismatch.failure
    return where.phase if where else "backward"


def relative_error(mismatch: Mismatch) -> float:
    """The largest difference over the largest value, so at most 2. A difference in anything but numbers is 1."""
    values = mismatch.values
    parties = ("float64", "jax" if "jax" in values else "plain") if mismatch.symptom.in_eager else ("compiled", "eager")
    if mismatch.symptom.detail or not all(party in values for party in parties):
        return 1
    wrong, right = (values[party] for party in parties)
    if difference_in_form(wrong, right, dtypes=False):
        return 1
    scale = max(gap(None, wrong).max(initial=0), gap(None, right).max(initial=0))
    return float(gap(wrong, right).max(initial=0) / scale) if 0 < scale < float("inf") else 1


def errors_of(verdict: Verdict, symptom: Symptom) -> dict[str, float]:
    """The largest relative error of each observation that is wrong on the symptom's side, eager or compiled."""
    errors: dict[str, float] = {}
    for mismatch in verdict.mismatches:
        if mismatch.observation and mismatch.symptom.in_eager == symptom.in_eager:
            name = mismatch.observation.name
            errors[name] = max(errors.get(name, 0), float(f"{relative_error(mismatch):.3g}"))
    return errors


def largest_error(verdict: Verdict, symptom: Symptom) -> float:
    return max(errors_of(verdict, symptom).values(), default=1)


def is_within(error: float, other: float) -> bool:
    return error <= _FACTOR * max(other, NEGLIGIBLE)


def are_alike(error: float, other: float) -> bool:
    return is_within(error, other) and is_within(other, error)
