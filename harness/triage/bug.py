"""A bug as triage knows it: enough to recognise it in another program, and to remove it from one."""

from collections.abc import Set
from typing import Literal

import msgspec
from msgspec.structs import replace

from ...oracles.judge.verdict import Symptom
from ..minimize.patterns import Pattern
from ..run.pipelines import BackendConfig, Stage

Status = Literal["new", "known", "preexisting", "unsettled", "flaky", "pending"]


class Reruns(msgspec.Struct, frozen=True):
    shown: int = 0
    of: int = 0


class Bug(msgspec.Struct, frozen=True):
    signature: str
    status: Status
    symptom: Symptom
    stage: Stage | None
    needs_compiled_autograd: bool
    # The first is that of the minimal program. Others are of programs that shrank to the same bug.
    patterns: tuple[Pattern, ...]
    # The one pass, decomposition or lowering without which it is gone.
    culprit: str | None = None
    # It shows only sometimes, or only after other programs.
    unsteady: bool = False

    def shows_as(self, symptom: Symptom) -> bool:
        return self.symptom.can_cause(symptom)

    def can_cause(self, symptom: Symptom) -> bool:
        """One cause can raise many errors."""
        return self.shows_as(symptom) or self.symptom.kind == symptom.kind == "error"

    def is_reworded(self, other: "Bug") -> bool:
        """Whether they raise one error in one place, and only its explanation differs, as it does between programs."""
        mine, theirs = ((bug.symptom.kind, bug.stage, bug.culprit, bug.symptom.first_sentence) for bug in (self, other))
        return self.status == other.status and self.symptom.is_failure and mine == theirs

    def is_at(self, config: BackendConfig) -> bool:
        return (self.stage, self.needs_compiled_autograd) == (config.stage, config.compiled_autograd)

    def may_surface_at(self, config: BackendConfig) -> bool:
        """Decomposed, a program gives the same AOTAutograd another graph."""
        decomposed = config.stage == "decomposition" and not config.compiled_autograd
        return self.is_at(config) or (self.stage == "aot" and decomposed)

    def also_seen_as(self, patterns: tuple[Pattern, ...]) -> "Bug":
        return replace(self, patterns=tuple(dict.fromkeys([*self.patterns, *patterns])))


def unsettled_signature(question: str) -> str:
    return f"unsettled | {question}"


def signature(symptom: Symptom, stage: Stage | None, culprit: str | None, pattern: Pattern, any_op: Set[str]) -> str:
    """The most telling evidence that there is: who is at fault, else where it failed, else what it needs."""
    if symptom.unsettled:
        return unsettled_signature(symptom.unsettled)
    if culprit:
        return f"{stage} | {symptom.kind if symptom.is_failure else 'wrong result'} | {culprit}"
    if symptom.is_failure:
        return f"{stage} | {symptom.kind} | {symptom.detail}"
    vague = {f"op:{op}" for op in any_op}
    needs = {" ".join("any saving op" if trait in vague else trait for trait in site.split()) for site in pattern}
    # A second output is one of many ways to keep a second value alive.
    needs = needs - {"settings several_outputs"} or needs
    return f"{stage} | {f'{symptom.kind} {symptom.detail}'.strip()} | {'; '.join(sorted(needs)) or 'any program'}"
