"""Settles what rounding leaves in doubt about a user's model, by checking it in a wider dtype or on nearby numbers."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from ...oracles.judge.compare import TOLERANCE
from ...oracles.judge.doubt import Doubt
from ...oracles.judge.precision import is_coarse
from .calls import Call

_NEARBY_TRIES = 2


class Passed(NamedTuple):
    """A check that found no mismatch."""

    call: Call
    precision: str
    doubts: dict[str, Doubt]


# Raises Differs, or gives None if the call cannot be judged or rounds more coarsely than the dtype named.
CheckVariant = Callable[[Call, str], Passed | None]


def still_in_doubt(passed: Passed, check: CheckVariant) -> list[str]:
    __tracebackhide__ = True
    wider = _in_wider_dtype(passed, check) if passed.doubts or is_coarse(passed.precision) else None
    if wider is None:
        return _doubted(passed, check, Doubt.COARSE)
    # A fault of the narrow dtype alone would pass in the wider one.
    return _doubted(passed, check, Doubt.NOISE) or _doubted(wider, check, Doubt.COARSE)


def _in_wider_dtype(passed: Passed, check: CheckVariant) -> Passed | None:
    __tracebackhide__ = True
    finer = [name for name in ("float64", "float32") if TOLERANCE[name] < TOLERANCE[passed.precision]]
    for name in finer:
        if wider := check(passed.call.in_dtype(getattr(torch, name)), finer[-1]):
            return wider
    return None


def _doubted(passed: Passed, check: CheckVariant, at_least: Doubt) -> list[str]:
    """A value that rounding carried over a kink is right on other numbers, and a faulty one is not."""
    __tracebackhide__ = True
    doubts = passed.doubts
    for seed in range(1, _NEARBY_TRIES + 1):
        if Doubt.NOISE in doubts.values() and (nearby := check(passed.call.moved(seed), passed.precision)):
            doubts = {name: min(doubt, nearby.doubts[name]) for name, doubt in doubts.items() if name in nearby.doubts}
    return [name for name, doubt in doubts.items() if doubt >= at_least]
