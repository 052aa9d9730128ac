"""One compiled run of a call, and what came of it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

from ...oracles.judge.verdict import Symptom
from ...strategies.constructs.registry import CONSTRUCTS
from ..run.failures import from_exception, is_refused_graph_break, stated_limit
from ..under_test.describing import describe
from .calls import Backward, Call
from .compiling import Settings
from .judging import Difference, Judge, Judgement
from .reference import OVERWRITTEN
from .running import observe

# They are the machine's, and not the compiler's.
_LACKS = (
    "InvalidCxxCompiler",
    "TritonMissing",
    "GPUTooOldForTriton",
    "OutOfMemoryError",
    "MemoryError",
    "InvalidBackend",
)


@dataclass(frozen=True)
class Case:
    judge: Judge
    settings: Settings
    # The compiled runs that come first, with nothing forgotten in between.
    history: tuple[tuple[Call, Backward], ...] = ()

    @property
    def call(self) -> Call:
        return self.judge.call

    def under(self, settings: Settings) -> "Case":
        return replace(self, settings=settings)


Watch = Callable[[Case], AbstractContextManager[object]]


@dataclass
class Attempt:
    judgement: Judgement = field(default_factory=Judgement)
    # Why PyTorch declined, where it says that it may.
    refusal: str = ""
    # How many compiled graphs ran.
    graphs: int = 0
    # The passes, decompositions and lowerings that it met.
    parts: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not (self.judgement.wrong or self.refusal)


def replay_history(case: Case) -> None:
    with case.settings.applied([]) as compiler:
        for call, backward in case.history:
            observe(call, backward, compiler)


def attempt(case: Case, with_history: bool = False, judged: bool = True, watch: Watch = nullcontext) -> Attempt:
    """On top of whatever Dynamo has compiled so far. `watch` is around the compiled run, and not the judge's own."""
    parts: list[str] = []
    try:
        if with_history:
            replay_history(case)
        with watch(case), case.settings.applied(parts) as compiler:
            run = observe(case.call, case.judge.backward, compiler)
    except Exception as error:
        return replace(_failed(case, error), parts=parts)
    return Attempt(case.judge.judge(run) if judged else Judgement(), graphs=run.graphs, parts=parts)


def _failed(case: Case, exception: Exception) -> Attempt:
    error = describe(exception, "forward")
    message = error["message"]
    if OVERWRITTEN in message and case.judge.reference.overwrites:
        return Attempt(graphs=1)
    may_refuse = [*CONSTRUCTS["create_graph"].may_refuse, *([OVERWRITTEN] if case.call.use.actions else [])]
    if limit := stated_limit(message) or next((each for each in may_refuse if each in message), None):
        line = next(line for line in message.splitlines() if limit in line)
        return Attempt(refusal=f"PyTorch does not support this: {line.strip()[:300]}")
    first_lines = " ".join(" ".join(message.strip().splitlines()[:2]).split())[:300]
    if is_refused_graph_break(error, bool(case.settings.options.get("fullgraph"))):
        return Attempt(refusal=f"Dynamo cannot make one graph of it: {first_lines}")
    if error["type"] in _LACKS:
        return Attempt(refusal=f"it cannot be compiled here: {error['type']}: {first_lines}")
    failure = from_exception(error, "")
    values = {"compiled": f"{error['type']}: {first_lines}"}
    return Attempt(Judgement([Difference("the run", Symptom("error", failure.site), values, failure=failure)]))
