"""A finding as it is stored in `finding.json`. Fields may be added; none is renamed."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from ..oracles.verdict import Kind, Party, Symptom
from ..strategies.program import Program
from .bugs import Bug, Status
from .patterns import Pattern
from .pipelines import BackendName, Pipeline, Rung, Stage, rung_for, top_rung

# What replaying one says, unless it could not be run.
SHOWS, GONE = "shows", "gone"


class Reruns(msgspec.Struct, frozen=True):
    shown: int = 0
    of: int = 0


class Earlier(msgspec.Struct, frozen=True):
    """A program that must have run in the same process first."""

    program: Program
    rung: Rung


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1]
    id: Annotated[str, Meta(pattern=r"^[0-9a-f]{6,32}\Z")]
    signature: str
    title: str
    kind: Kind
    stage: Stage | None
    status: Status
    state: Literal["open", "fixed", "regressed"] = "open"
    first_seen: str
    last_seen: str
    hits: int = 0
    pipeline: Pipeline
    device: str
    interpreted: bool
    # What was real and what was emulated, in words. Release e8dac07 wrote none.
    ran_on: str = ""
    needs_compiled_autograd: bool
    wrong_party: Party
    torch: str
    torch_git: str
    steps: int
    program: Program
    source: str
    detail: str = ""
    culprit: str | None = None
    # The open question that it is a case of.
    unsettled: str = ""
    # The stage is AOTAutograd's, but it shows only on a decomposed graph.
    needs_decompositions: bool = False
    patterns: tuple[Pattern, ...] = ()
    # Whether a wrong result needs Inductor's Triton kernels, and is absent from its C++ ones.
    needs_triton: bool = False
    observed: str | None = None
    values: dict[str, str] = {}
    stages: dict[str, str] = {}
    reruns: Reruns = Reruns()
    history: tuple[Earlier, ...] = ()
    preloads: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    backend: BackendName | None = None
    known_as: str | None = None
    upstream: str | None = None
    fully_shrunk: bool = True
    shrink_cpu_seconds: float = 0

    @property
    def symptom(self) -> Symptom:
        return Symptom(self.kind, self.detail, self.wrong_party != "compiled", self.unsettled)

    @property
    def shows_from(self) -> Stage | None:
        return "decomposition" if self.needs_decompositions else self.stage

    @property
    def bug(self) -> Bug:
        stage, needs = self.shows_from, self.needs_compiled_autograd
        unsteady = self.status == "flaky" or bool(self.history)
        return Bug(self.signature, self.status, self.symptom, stage, needs, self.patterns, self.culprit, unsteady)

    def _as_it_ran(self, rung: Rung) -> Rung:
        """Before findings had `ran_on`, the `triton` pipeline without a GPU was what `triton_cpu` is now."""
        for_cpu = rung.kernels == "triton" and self.device == "cpu" and not self.ran_on
        return msgspec.structs.replace(rung, kernels="triton_cpu") if for_cpu else rung

    @property
    def earlier(self) -> list[Earlier]:
        return [Earlier(each.program, self._as_it_ran(each.rung)) for each in self.history]

    @property
    def uses_triton(self) -> bool:
        return any(rung.uses_triton for rung in (self.rung, *(earlier.rung for earlier in self.history)))

    @property
    def rung(self) -> Rung:
        top = self._as_it_ran(top_rung(self.pipeline, self.backend))
        if self.stage is None:
            return msgspec.structs.replace(top, compiled_autograd=self.needs_compiled_autograd)
        return rung_for(self.shows_from, self.needs_compiled_autograd, top) or top


class Dossier(msgspec.Struct, frozen=True):
    """A finding with the files that go beside it."""

    finding: Finding
    files: dict[str, bytes]
    # The signature of the pending finding that this one came of, whose id it takes.
    supersedes: str = ""
