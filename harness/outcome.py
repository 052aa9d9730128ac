"""What came of one program, and of a whole run."""

from typing import Literal

import msgspec

from .bugs import Bug
from .finding import Dossier

_FAMILIES = ("view", "write", "checkpoint", "function", "effect")


class Outcome(msgspec.Struct):
    steps: int = 0
    # Names of the counts in Summary that this program adds to.
    counted: list[str] = []
    constructs: list[str] = []
    # Why something was set aside, by kind.
    reasons: list[tuple[str, str]] = []
    hits: dict[str, Bug] = {}
    dossiers: list[Dossier] = []
    # By the name of each known finding whose witness has run, whether that failed.
    active: dict[str, bool] = {}


class Summary(msgspec.Struct, kw_only=True):
    """`summary.json`. Fields may be added; none is renamed."""

    format: Literal[1] = 1
    run: str
    torch: str
    torch_git: str
    seed: int
    pipelines: tuple[str, ...]
    device: str
    interpreted: bool
    cpu_seconds: float = 0
    steps: int = 0
    programs: int = 0
    invalid: int = 0
    unsupported: int = 0
    ill_conditioned: int = 0
    unsettled: int = 0
    refused: int = 0
    checked: int = 0
    compiled_autograd: int = 0
    triton_kernels: int = 0
    jax_checked: int = 0
    fused_attention: int = 0
    internal_errors: int = 0
    focus: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    families: dict[str, int] = {}
    constructs: dict[str, int] = {}
    reasons: dict[str, dict[str, int]] = {}
    # Of the known findings whose witnesses have run, the names of those that failed and of those that did not.
    steering: list[str] = []
    stale: list[str] = []
    # By the id of a finding: its hits in this run, and for a new one the CPU seconds used before it first showed.
    hits: dict[str, int] = {}
    new: dict[str, float] = {}

    def add(self, outcome: Outcome) -> None:
        self.programs += 1
        self.steps += outcome.steps
        for name in outcome.counted:
            setattr(self, name, getattr(self, name) + 1)
        for name in outcome.constructs:
            count(self.constructs, name)
        self.families = {name: self.constructs[name] for name in _FAMILIES if name in self.constructs}
        for kind, reason in outcome.reasons:
            count(self.reasons.setdefault(kind, {}), reason)
        self.witnessed(outcome.active)

    @property
    def active(self) -> dict[str, bool]:
        return {**dict.fromkeys(self.stale, False), **dict.fromkeys(self.steering, True)}

    def witnessed(self, active: dict[str, bool]) -> None:
        every = sorted((active | self.active).items())
        self.steering, self.stale = ([name for name, fails in every if fails == wanted] for wanted in (True, False))


def count(counts: dict[str, int], key: str) -> None:
    counts[key] = counts.get(key, 0) + 1
