"""A finding as it is stored in `finding.json`. Fields may be added; none is renamed."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from ...oracles.judge.verdict import Kind, Party, Symptom
from ...strategies.ir.program import Program
from ..errors import CannotRun
from ..minimize.patterns import Pattern
from ..run.pipelines import BackendConfig, BackendName, Pipeline, Stage, config_for, pipeline_config
from ..triage.bug import Bug, Reruns, Status

# What replaying one says, unless it could not be run.
SHOWS, GONE = "shows", "gone"


class Earlier(msgspec.Struct, frozen=True):
    """A program that must have run in the same process first."""

    program: Program
    config: BackendConfig = msgspec.field(name="rung")


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1]
    id: Annotated[str, Meta(pattern=r"^[0-9a-f]{6,32}\Z")]
    signature: str
    title: str
    kind: Kind
    stage: Stage | None
    status: Status
    state: Literal["open", "fixed", "regressed"] = "open"
    # False from when it is stored as new or regressed until a run has failed for it.
    reported: bool = True
    first_seen: str
    last_seen: str
    hits: int = 0
    pipeline: Pipeline
    device: str
    interpreted: bool
    # What was real and what was emulated, in words. The first release wrote none.
    ran_on: str = ""
    needs_compiled_autograd: bool
    wrong_party: Party
    torch: str
    torch_git: str
    steps: int
    # `gradsift check` stores none.
    program: Program | None = None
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
    # In words, with the element that differs most.
    error_size: str = ""
    # What it needs that is not PyTorch's default.
    settings: tuple[str, ...] = ()
    # On the pipeline's backend, in float32 and with no setting. None if that was not tried.
    shows_by_default: bool | None = None
    # The relative error of each observation that is wrong, if that is the same in every run.
    errors: dict[str, float] = {}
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
    # From `gradsift check`: the smallest submodule that shows it, the user's lines by `path:number`, and what mends it.
    module: str | None = None
    source_lines: dict[str, str] = {}
    workaround: str | None = None
    # False if no script was seen to show it, and `repro.py` only runs the check again.
    standalone: bool = True

    def require_program(self) -> Program:
        if self.program is None:
            raise CannotRun(f"finding {self.id} is from `gradsift check`, and has no program; run its repro.py")
        return self.program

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

    def as_it_ran(self, config: BackendConfig) -> BackendConfig:
        """Before findings had `ran_on`, the `triton` pipeline without a GPU was what `triton_cpu` is now."""
        for_cpu = config.kernels == "triton" and self.device == "cpu" and not self.ran_on
        return msgspec.structs.replace(config, kernels="triton_cpu") if for_cpu else config

    @property
    def uses_triton(self) -> bool:
        return any(config.uses_triton for config in (self.config, *(earlier.config for earlier in self.history)))

    @property
    def config(self) -> BackendConfig:
        top = self.as_it_ran(pipeline_config(self.pipeline, self.backend))
        if self.stage is None:
            return msgspec.structs.replace(top, compiled_autograd=self.needs_compiled_autograd)
        return config_for(self.shows_from, self.needs_compiled_autograd, top) or top


class FindingFiles(msgspec.Struct, frozen=True):
    """A finding with the files that go beside it."""

    finding: Finding
    files: dict[str, bytes]
    # The signature of the pending finding that this one came of, whose id it takes.
    supersedes: str = ""
