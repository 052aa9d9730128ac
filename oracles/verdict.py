"""What a run showed, and what the judge made of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

if TYPE_CHECKING:
    import numpy as np

    from .caller import Phase
    from .observations import Observation

Kind = Literal["gradient", "output", "state", "effect", "alias", "metadata", "recompute", "error", "crash", "hang"]
# `both` is eager and compiled together, against JAX.
Party = Literal["compiled", "eager", "both"]

# A wrong number of one kind spreads to the kinds after it.
_SPREAD: list[Kind] = ["output", "gradient", "state", "effect"]


class Tensor(NamedTuple):
    array: np.ndarray
    dtype: str


Observed = Tensor | bool | list[Tensor] | list[int] | None


@dataclass(frozen=True)
class Failure:
    kind: Literal["error", "crash", "hang"]
    phase: Phase
    # The exception or signal, without what varies between programs, and where it came from.
    site: str
    # A piece of the traceback that is the same for every program with this failure.
    fragment: str
    traceback: str
    # Why this is a limit of Triton's interpreter, if it is.
    unsupported: str | None = None


@dataclass(frozen=True)
class Run:
    """One party on one trial. After a failure, the later observations are missing."""

    values: dict[str, Observed]
    failure: Failure | None = None


class Symptom(msgspec.Struct, frozen=True):
    """What must stay the same while a program is shrunk."""

    kind: Kind
    # Empty for wrong numbers. Otherwise what else is wrong, or a failure's site.
    detail: str = ""
    # Eager PyTorch shows it with nothing compiled.
    in_eager: bool = False

    @property
    def is_failure(self) -> bool:
        return self.kind in ("error", "crash", "hang")

    def resembles(self, other: Symptom) -> bool:
        """Across builds, where the function that raises may have moved."""
        what, other_what = (symptom.detail.rpartition(" in ")[0] or symptom.detail for symptom in (self, other))
        return (self.kind, what, self.in_eager) == (other.kind, other_what, other.in_eager)

    def can_cause(self, other: Symptom) -> bool:
        numeric = not self.detail and not other.detail and self.in_eager == other.in_eager
        return self == other or (numeric and _SPREAD.index(self.kind) < _SPREAD.index(other.kind))


@dataclass(frozen=True)
class Mismatch:
    symptom: Symptom
    wrong_party: Party
    trial: int
    observation: Observation | None = None
    failure: Failure | None = None
    # The value according to `eager`, `compiled`, `float64` and `jax`, of those that gave one.
    values: dict[str, Observed] = field(default_factory=dict)
    # The absolute and relative differences that were allowed.
    tolerance: tuple[float, float] = (0, 0)


@dataclass
class Verdict:
    mismatches: list[Mismatch] = field(default_factory=list)
    unsettled: set[str] = field(default_factory=set)
    invalid: str | None = None
    unsupported: str | None = None
    jax_abstained: str | None = None
    ill_conditioned: bool = False
    checked: bool = False
    jax_checked: bool = False
    compiled_autograd: bool = False
    triton_kernels: bool = False

    def showing(self, symptom: Symptom) -> Mismatch | None:
        return next((mismatch for mismatch in self.mismatches if mismatch.symptom == symptom), None)

    def resembling(self, symptom: Symptom) -> Mismatch | None:
        return next((mismatch for mismatch in self.mismatches if mismatch.symptom.resembles(symptom)), None)
