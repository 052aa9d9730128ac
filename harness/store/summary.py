"""What came of one program, and of a whole run."""

import datetime
import itertools
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec.structs import astuple

from ..run.marks import Mark
from ..run.target import Build
from ..triage.bug import Bug
from ..triage.known import Standing
from . import exercised as exercising
from . import tally
from .finding import FindingFiles
from .sweep import Size, Sweep

if TYPE_CHECKING:
    from ..aim.search import Lead
    from ..triage.triage import Unexplained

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
    """What has come of one program so far. It is plain data, so any worker can carry on with it."""

    # The source that gave the program.
    source: str = ""
    steps: int = 0
    checking_seconds: float = 0
    recognizing_seconds: float = 0
    # The fields of its verdict that are set. Summary counts most of them.
    counted: list[str] = []
    constructs: list[str] = []
    # What its compiled runs reached, of all that was watched.
    marks: frozenset[Mark] = frozenset()
    # If it was checked, what it exercised of all that the run was given: by name, and the lines by their file.
    exercised: list[str] = []
    lines: dict[str, list[int]] = {}
    # In an aimed run: the programs that were only compiled on the way to it, and those worth varying.
    probes: int = 0
    leads: "list[Lead]" = []
    # Why something was set aside, by kind.
    reasons: list[tuple[str, str]] = []
    # A description of each shrunk program that is wrong only with cures on.
    masked: list[str] = []
    hits: dict[str, Bug] = {}
    write_ups: list[FindingFiles] = []
    # By the name of each known finding whose programs have run.
    standings: dict[str, Standing] = {}
    # The mismatch to minimize next, and the finding that stands for it until then.
    unexplained: "Unexplained | None" = None
    pending: FindingFiles | None = None
    # Bugs that turned out flaky when their repro was run, by the signature that triage still knows them by.
    stored_as: dict[str, Bug] = {}

    @property
    def tallied(self) -> list[str]:
        """`counted`, and whether it has hit a known finding."""
        return [*self.counted, *{"hit_known" for bug in self.hits.values() if bug.status == "known"}]

    @classmethod
    def of_rejected_draw(cls) -> "Outcome":
        return cls(counted=["invalid"], reasons=[("invalid", "the draw was rejected")])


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
    # And the part that went to telling whether a mismatch is a known bug or an earlier finding.
    recognizing_seconds: float = 0
    steps: int = 0
    programs: int = 0
    invalid: int = 0
    unsupported: int = 0
    ill_conditioned: int = 0
    inconclusive: int = 0
    unsettled: int = 0
    refused: int = 0
    checked: int = 0
    # Those of them that a known bug stopped on unmodified torch, and that were checked with its cure.
    checked_with_cures: int = 0
    compiled_autograd: int = 0
    triton_kernels: int = 0
    gpu_kernels: int = 0
    gpu_binaries: int = 0
    jax_checked: int = 0
    jax_opaque: int = 0
    fused_attention: int = 0
    internal_errors: int = 0
    by_pipeline: tally.Tallies = {}
    # For each pipeline that compiled or checked too little, what it lacked.
    shortfalls: list[str] = []
    focus: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    cover: tuple[str, ...] = ()
    # By each focus, backend and preloaded part, and for `cover`: the checked programs that exercised it.
    exercised: dict[str, int] = {}
    covered: exercising.Covered = {}
    # Programs that were only compiled, to see what they reach.
    probes: int = 0
    # By the source of programs: how many it gave, and the CPU seconds that they took, shrinking included.
    sources: dict[str, int] = {}
    source_seconds: dict[str, float] = {}
    # For a sweep, by size.
    space: dict[str, Size] = {}
    families: dict[str, int] = {}
    constructs: dict[str, int] = {}
    reasons: dict[str, dict[str, int]] = {}
    # Of the known findings whose reproducers have run, the names of those that failed and of those that did not.
    active_known: list[str] = msgspec.field(default_factory=list, name="steering")
    stale: list[str] = []
    # For those with a cure, "active" or why it is not.
    cures: dict[str, str] = {}
    # By the id of a finding: its hits in this run, and for a new one the CPU seconds used before it first showed.
    hits: dict[str, int] = {}
    new: dict[str, float] = {}
    # By the id of a new finding, the source of the program that first showed it.
    found_by: dict[str, str] = {}
    # The ids of earlier runs' findings that still show, and of those that no longer do.
    still_failing: list[str] = []
    fixed: list[str] = []
    # By id, why an open one could not be replayed.
    not_replayed: dict[str, str] = {}
    pairs: dict[str, int] = {}
    lost_workers: int = 0
    # For a folder that was merged, the runs that this one adds up.
    merged: list[str] = []
    # What `--resume` needs. Indices below `generated` are done, but for the `unfinished`.
    started: str = ""
    finished: bool = True
    budget: Budget = Budget()
    search_seconds: float = 0
    generated: int = msgspec.field(default=0, name="drawn")
    unfinished: list[int] = []
    sweep: Sweep | None = None
    known: str | None = None
    backend: str | None = None
    baseline: str | None = None
    preloads: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, stored_as in zip(self.__struct_fields__, self.__struct_encode_fields__, strict=True):
            if name != "seed" and not _holds_only_counts(getattr(self, name)):
                raise ValueError(f"`{stored_as}` holds a number that is negative or far too large")

    @classmethod
    def beginning(cls, build: Build, **settings: Any) -> "Summary":
        start = datetime.datetime.now(datetime.UTC)
        run, started = start.strftime("%Y%m%dT%H%M%S.%fZ"), start.isoformat(timespec="seconds")
        tested = {name: getattr(build, name) for name in ("torch", "torch_git", "device", "interpreted")}
        return cls(run=run, started=started, **tested, **settings)

    @property
    def checked_unmodified(self) -> int:
        # A summary of the first release has no tallies.
        return sum(each.get("checked", 0) for each in self.by_pipeline.values()) if self.by_pipeline else self.checked

    @property
    def doubts(self) -> list[str]:
        """Why it would mean little that this run found nothing new."""
        doubts = list(self.shortfalls)
        if self.internal_errors:
            doubts.append(f"{self.internal_errors} programs ended in an internal error")
        if not (self.checked_unmodified or self.new or self.shortfalls):
            doubts.append("nothing was checked")
        if not self.new:
            doubts += exercising.shortfalls(self.exercised, self.covered)
        return doubts

    @property
    def is_sweep(self) -> bool:
        return bool(self.sweep and self.sweep.alone)

    @property
    def swept(self) -> list[str]:
        """A line for each size."""
        return [
            f"size {n}: {of.run:,} of {'about ' * of.estimated}{of.programs:,} programs" for n, of in self.space.items()
        ]

    @property
    def begun(self) -> int:
        return self.generated + (self.sweep.begun if self.sweep else 0)

    @property
    def _used(self) -> tuple[float, int, int]:
        return self.search_seconds, self.begun, len(self.new)

    def is_within(self, budget: Budget) -> bool:
        return all(not bound or amount < bound for amount, bound in zip(self._used, astuple(budget), strict=True))

    def extended_by(self, budget: Budget) -> Budget:
        """Bounds that leave this run so much more."""
        return Budget(*(bound and amount + bound for amount, bound in zip(self._used, astuple(budget), strict=True)))

    def add(self, outcome: Outcome, pipeline: str) -> None:
        tally.add(self.by_pipeline, pipeline, outcome.tallied)
        exercising.add(self.exercised, self.covered, outcome.exercised, outcome.lines)
        self.programs += 1
        self.probes += outcome.probes
        if outcome.source:
            count(self.sources, outcome.source)
        self.steps += outcome.steps
        self.checking_seconds = round(self.checking_seconds + max(0, outcome.checking_seconds), 2)
        self.recognizing_seconds = round(self.recognizing_seconds + max(0, outcome.recognizing_seconds), 2)
        counted = Counter(outcome.counted)
        self.invalid += counted["invalid"]
        self.unsupported += counted["unsupported"]
        self.ill_conditioned += counted["ill_conditioned"]
        self.inconclusive += counted["inconclusive"]
        self.unsettled += counted["unsettled"]
        self.refused += counted["refused"]
        self.checked += counted["checked"]
        self.checked_with_cures += counted["checked_with_cures"]
        self.compiled_autograd += counted["compiled_autograd"]
        self.triton_kernels += counted["triton_kernels"]
        self.gpu_kernels += counted["gpu_kernels"]
        self.gpu_binaries += counted["gpu_binaries"]
        self.jax_checked += counted["jax_checked"]
        self.jax_opaque += counted["jax_opaque"]
        self.fused_attention += counted["fused_attention"]
        for name in outcome.constructs:
            count(self.constructs, name)
        for pair in itertools.combinations([name for name in PAIRED if name in outcome.constructs], 2):
            count(self.pairs, " ".join(pair))
        self.families = {name: self.constructs[name] for name in _FAMILIES if name in self.constructs}
        for kind, reason in outcome.reasons:
            count(self.reasons.setdefault(kind, {}), reason)
        self.note_standings(outcome.standings)

    @property
    def standings(self) -> dict[str, Standing]:
        names = (*self.stale, *self.active_known)
        return {name: Standing(name in self.active_known, self.cures.get(name, "")) for name in names}

    def note_standings(self, standings: dict[str, Standing]) -> None:
        every = sorted((standings | self.standings).items())
        self.active_known = [name for name, standing in every if standing.active]
        self.stale = [name for name, standing in every if not standing.active]
        self.cures = {name: standing.cure for name, standing in every if standing.cure}


def _holds_only_counts(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_holds_only_counts, value.values()))
    return not isinstance(value, int | float) or 0 <= value < 2**63


def count(counts: dict[str, int], key: str) -> None:
    counts[key] = counts.get(key, 0) + 1
