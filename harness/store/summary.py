"""What came of one program, and of a whole run."""

import datetime
import itertools
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

from ..run import emulation
from ..run.target import Build
from ..triage.bug import Bug
from .finding import FindingFiles

if TYPE_CHECKING:
    from ..campaign.options import Options

_FAMILIES = ("view", "write", "checkpoint", "function", "effect")
# The constructs of which it is counted how often each two meet.
PAIRED = (
    *_FAMILIES,
    *("hook", "custom_op", "no_grad", "graph_break", "random", "module", "attention", "convolution", "norm"),
    *("input_write", "aliased_inputs", "unused_output", "dynamic", "two_tensor"),
)


class Budget(msgspec.Struct, frozen=True):
    seconds: float | None = None
    examples: int | None = None
    failures: int | None = None


class Outcome(msgspec.Struct):
    steps: int = 0
    checking_seconds: float = 0
    # Names of the counts in Summary that this program adds to.
    counted: list[str] = []
    constructs: list[str] = []
    # Why something was set aside, by kind.
    reasons: list[tuple[str, str]] = []
    hits: dict[str, Bug] = {}
    dossiers: list[FindingFiles] = []
    # By the name of each known finding whose witness has run, whether that failed.
    active: dict[str, bool] = {}


class Summary(msgspec.Struct, kw_only=True):
    """`summary.json`. Fields may be added; none is renamed."""

    format: Literal[1] = 1
    run: Annotated[str, msgspec.Meta(pattern=r"^[0-9A-Za-z][\w.-]*\Z")]
    torch: str
    torch_git: str
    seed: int
    pipelines: tuple[str, ...]
    device: str
    interpreted: bool
    # By pipeline with Triton kernels, what was real and what was emulated.
    ran_on: dict[str, str] = {}
    cpu_seconds: float = 0
    # The part of that which went to each program's first check.
    checking_seconds: float = 0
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
    gpu_kernels: int = 0
    gpu_binaries: int = 0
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
    # The ids of earlier runs' findings that still show, and of those that no longer do.
    still_failing: list[str] = []
    fixed: list[str] = []
    pairs: dict[str, int] = {}
    lost_workers: int = 0
    # For a folder that was merged, the runs that this one adds up.
    merged: list[str] = []
    # What `--resume` needs. Indices below `drawn` are done, but for the `unfinished`.
    started: str = ""
    finished: bool = True
    budget: Budget = Budget()
    search_seconds: float = 0
    drawn: int = 0
    unfinished: list[int] = []
    known: str | None = None
    backend: str | None = None
    baseline: str | None = None
    preloads: tuple[str, ...] = ()

    @classmethod
    def beginning(cls, options: "Options", build: Build, seed: int, budget: Budget) -> "Summary":
        start = datetime.datetime.now(datetime.UTC)
        return cls(
            run=start.strftime("%Y%m%dT%H%M%S.%fZ"),
            started=start.isoformat(timespec="seconds"),
            finished=False,
            torch=build.torch,
            torch_git=build.torch_git,
            device=build.device,
            interpreted=build.interpreted,
            ran_on=emulation.by_pipeline(build, options.pipelines),
            seed=seed,
            budget=budget,
            pipelines=options.pipelines,
            focus=options.selection.focus,
            exclude=options.selection.exclude,
            known=options.known_file,
            backend=options.target.backend,
            baseline=options.baseline,
            preloads=options.target.preloads,
        )

    def add(self, outcome: Outcome) -> None:
        self.programs += 1
        self.steps += outcome.steps
        self.checking_seconds = round(self.checking_seconds + outcome.checking_seconds, 2)
        for name in outcome.counted:
            setattr(self, name, getattr(self, name) + 1)
        for name in outcome.constructs:
            count(self.constructs, name)
        for pair in itertools.combinations([name for name in PAIRED if name in outcome.constructs], 2):
            count(self.pairs, " ".join(pair))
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
