"""Whether the trials of a program, taken together, tell right from wrong."""

import enum

from .compare import Comparison
from .verdict import Verdict


class Doubt(enum.IntEnum):
    NONE = 0
    # It looks like what rounding left of zeros. Only the check of a user's own model gives this.
    RESIDUE = 1
    # Eager is as far off, or overflows.
    COARSE = 2
    # Compiled code is much further off than eager, and only noise excuses it.
    NOISE = 3


# By the name of an observation, and the trial.
Doubts = dict[tuple[str, int], Doubt]


def doubt_of(comparison: Comparison) -> Doubt:
    if not comparison.in_doubt:
        return Doubt.NONE
    return Doubt.NOISE if comparison.is_noise else Doubt.COARSE


def note_doubts(verdict: Verdict, doubts: Doubts) -> None:
    """One trial that tells is enough for a value: a kink or a cancellation needs its data, and a fault seldom does."""
    least: dict[str, Doubt] = {}
    for (name, _), doubt in doubts.items():
        least[name] = min(doubt, least.get(name, doubt))
    verdict.needs_widening |= any(doubts.values())
    verdict.inconclusive = any(least.values())
    verdict.only_noise_excuses = Doubt.NOISE in least.values()
    verdict.checked &= not verdict.inconclusive
