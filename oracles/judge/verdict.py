"""What a run showed, and what the judge made of it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

if TYPE_CHECKING:
    import numpy as np

    from ..render.caller import Phase
    from .observations import Observation

Kind = Literal["gradient", "output", "state", "effect", "alias", "metadata", "recompute", "error", "crash", "hang"]
# `both` is eager and compiled together, against JAX or the program without its checkpoints.
Party = Literal["compiled", "eager", "both"]

# A wrong number of one kind spreads to the kinds after it.
_SPREAD: list[Kind] = ["output", "gradient", "state", "effect"]


class JaxFailed(Exception):
    """JAX or XLA itself crashed, hung or failed. The message is the reason for abstaining."""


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
    # Why this is a gap in the emulation of a GPU, or a limit that PyTorch states, if it is.
    unsupported: str | None = None
    # What PyTorch declined to do, if it is allowed to.
    refusal: str | None = None
    # It came from CUDA or one of its libraries, so its process cannot be trusted, and the program is not to blame.
    of_device: bool = False
    # Without a GPU, Triton's compiler failed on a kernel.
    of_build: bool = False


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
    # The open question that it is a case of, if upstream has not ruled that it is a bug.
    unsettled: str = ""

    @property
    def is_failure(self) -> bool:
        return self.kind in ("error", "crash", "hang")

    @property
    def first_sentence(self) -> str:
        """And its site. The later sentences of a message vary between programs and between releases."""
        return re.sub(r"\.(?: .*)?( in .+)$", r"\1", self.detail)

    def resembles(self, other: Symptom) -> bool:
        """Across builds, where the function that raises may have moved."""
        what, other_what = (symptom.detail.rpartition(" in ")[0] or symptom.detail for symptom in (self, other))
        return replace(self, detail=what) == replace(other, detail=other_what)

    def can_cause(self, other: Symptom) -> bool:
        numeric = self == Symptom(self.kind, "", other.in_eager) and other == Symptom(other.kind, "", other.in_eager)
        later = _SPREAD[_SPREAD.index(self.kind) :] if self.kind in _SPREAD else []
        return self == other or (numeric and other.kind in later)


class Tolerance(NamedTuple):
    absolute: float = 0
    relative: float = 0
    # A value is also right if no element is further off than this, which rounding was seen to explain.
    noise: float = 0


@dataclass(frozen=True)
class Mismatch:
    symptom: Symptom
    wrong_party: Party
    trial: int
    observation: Observation | None = None
    failure: Failure | None = None
    # The value according to `eager`, `compiled`, `float64`, `jax` and `plain` (no checkpoints), of those that gave one.
    values: dict[str, Observed] = field(default_factory=dict)
    tolerance: Tolerance = field(default_factory=Tolerance)
    # Where eager is wrong too, the independent result, which compiled code may agree with in its place.
    also_right: Observed = None


@dataclass
class Verdict:
    mismatches: list[Mismatch] = field(default_factory=list)
    # The first difference for each open question.
    unsettled: dict[str, Mismatch] = field(default_factory=dict)
    refused: str | None = None
    invalid: str | None = None
    unsupported: str | None = None
    jax_abstained: str | None = None
    # It abstained because it crashed or hung, so what only it could show may still be there.
    jax_failed: bool = False
    ill_conditioned: bool = False
    # Rounding is too wide to tell right from wrong, so it is not `checked`.
    inconclusive: bool = False
    # Rounding could hide an error that a wider dtype would show.
    needs_widening: bool = False
    # In every trial, compiled code is much further off than eager. A fault of this dtype alone would look so, and
    # therefore a pass in a wider one settles nothing.
    only_noise_excuses: bool = False
    # The compiler really produced a graph, whether or not a gradient was compared.
    compiled: bool = False
    checked: bool = False
    jax_checked: bool = False
    # The same for a program with a call from the tables, which JAX leaves to PyTorch and finite differences.
    jax_opaque: bool = False
    compiled_autograd: bool = False
    triton_kernels: bool = False
    gpu_kernels: bool = False
    gpu_binaries: bool = False
    fused_attention: bool = False

    @property
    def _differences(self) -> list[Mismatch]:
        return [*self.mismatches, *self.unsettled.values()]

    def showing(self, symptom: Symptom) -> Mismatch | None:
        return next((mismatch for mismatch in self._differences if mismatch.symptom == symptom), None)

    def resembling(self, symptom: Symptom) -> Mismatch | None:
        return next((mismatch for mismatch in self._differences if mismatch.symptom.resembles(symptom)), None)
