"""What a worker and its child processes send each other."""

from collections.abc import Callable
from typing import Any, Literal, TypedDict

Phase = Literal["forward", "backward"]
# The shape and the numbers of each input and cotangent.
TrialData = dict[str, tuple[tuple[int, ...], list[float]]]
# Starts the line of a launcher's log that says what it is loading.
LOADING = "gradsift is loading "
# After the name of a pass, for its having done something.
CHANGED_GRAPH = ":changed_graph"


class LaunchRequest(TypedDict):
    """The fields of a `Target` that the launcher needs. It answers with those of a `Build`, or with why it cannot."""

    device: str | None
    slot: int
    triton: bool
    only_builds: bool
    preloads: list[str]
    backend: str | None
    scratch: str


class Compile(TypedDict):
    # Source, from a `SetUp`.
    set_up: str
    before_each_call: str
    calls: int
    disabled: list[str]
    scripted: bool
    interpreted: bool
    emulated: bool


class Job(TypedDict):
    preludes: list[str]
    # Defines `model` and `run`.
    source: str
    trials: list[TrialData]
    # Of each input and cotangent.
    dtypes: dict[str, str]
    device: str
    compile: Compile | None
    # The dtype whose rounding every op is to imitate at random, in each trial but the first.
    noise: str | None
    decompose: bool
    # Their sources, by name.
    cures: dict[str, str]
    graphs: bool
    # The parts of the compiler to look out for, as `compiler_parts` names them, and the lines by their files.
    watched_parts: list[str]
    watched_lines: dict[str, list[int]]


class Error(TypedDict):
    type: str
    message: str
    # The file and the function of each.
    frames: list[tuple[str, str]]
    traceback: str
    phase: Phase
    broke_device: bool


class Trial(TypedDict):
    # A tensor is sent as a tuple of its shape, its numbers and its dtype.
    values: dict[str, Any]
    error: Error | None
    # The file of each GPU kernel, with the phase that first launched it.
    kernels: dict[str, Phase]
    # How many graphs were compiled, kernels launched and so on, in each phase that ended.
    activity: dict[Phase, dict[str, int]]


class Reply(TypedDict):
    trials: list[Trial]
    parts: list[str]
    graphs: list[tuple[str, str]]
    # By name, why a cure could not be applied.
    misfits: dict[str, str]
    # Of what was watched.
    parts_met: list[str]
    lines_run: list[tuple[str, int]]
    # It left PyTorch's state changed, for the jobs after it too.
    changed_state: bool


class LocateJob(TypedDict):
    # Lines, by the real path of their file.
    locate: dict[str, list[int]]
    ops: list[str]


class Function(TypedDict):
    name: str
    # The line of its `def`, or of its first decorator.
    first: int
    # Those that a call can run, in order.
    lines: list[int]


class FileReply(TypedDict):
    # Those around the lines, each with the ops that may lead to it, in tiers from the nearest.
    functions: list[tuple[Function, list[list[str]]]]
    at_import: list[int]


class LocateReply(TypedDict):
    # Or why a file is no Python.
    files: dict[str, FileReply | str]
    ops: dict[str, list[list[str]]]
    # Those that this torch lacks, each with the most alike that it has.
    unknown: dict[str, str | None]


class BuildJob(TypedDict):
    build: dict[str, Phase]


class BuildReply(TypedDict):
    error: Error | None


class JaxJob(TypedDict):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    ops: list[str]


class JaxReply(TypedDict):
    value: Any
    failed: str | None


class InternalError(TypedDict):
    """In place of any reply: the traceback of a mistake of gradsift's."""

    internal: str
