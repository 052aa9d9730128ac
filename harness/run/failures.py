"""Turns an exception, a crash or a hang in the process under test into a Failure that can be recognised again."""

import re
import tempfile
from pathlib import PurePath
from typing import Any

from ...oracles.judge.verdict import Failure
from ...strategies.constructs.construct import Subclass
from ...strategies.constructs.registry import actions, held_by
from ...strategies.ir.program import Program
from ...strategies.tracing.validate import trace
from ..errors import CannotRun
from ..under_test.messages import Error
from . import gpu_errors
from .processes import ChildDied

# Numbers, lists, which argument it was, and the names that a graph gives its nodes.
_VARYING = re.compile(r"argument '\w+'|\[[^\]]*\]|\([^)]*\)|0x[0-9a-f]+|\S*/\S+|\w*\d\w*|\ufffd+")
# Python's strings can hold these, and no file can.
_SURROGATE = re.compile("[\ud800-\udfff]")
# A dispatcher's frame says nothing about who called it wrongly.
_PLUMBING = {"_ops.py", "_stats.py", "_compile.py", "_pytree.py", "torch_internals.py", "gpu_codegen.py"}
_WRAPPED = [
    re.compile(r"fake tensors: (?s:.*?): got \w+\(\\?['\"](.*)"),
    re.compile(r"captured completely with torch.compile. Got graph break/error:\s*(.*)"),
    re.compile(r"^Failed running call_(?s:.*?)\):\n(.*)"),
    re.compile(r"^RuntimeError\(.(device-side assert triggered)"),
    re.compile(r"failed in the TorchScript interpreter(?s:.*)\n\w*Error: (.*)"),
]
# PyTorch says in so many words that it does not do these with tensor subclasses.
_STATED_LIMITS = (
    "NestedTensor support not implemented",
    "view_fn not supported by compiled autograd",
    "which is not supported by FakeTensorMode",
    "no rule registered for HOP trace_wrapped and subclass",
    "torch.compile is currently being used with tensor subclass inputs",
    "is a tensor subclass. This is not supported today",
)
# Dynamo's reasons for a graph break that the body of a higher-order op may give it. Any other there is a finding.
_LIMITS_OF_SUBGRAPHS = ("Unsafe side effect", "Unsupported custom jvp", "mark_dirty", "Data-dependent", "Dynamic shape")
# Every error that C++ raises in a backward pass comes out here.
_AUTOGRAD_ENGINE = "graph.py:_engine_run_backward"
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded")
_MESSAGE_LENGTH = 96
IDLE = "no answer, and idle"


def storable(value: Any) -> Any:
    """Plain data, with a replacement character for each lone surrogate."""
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(storable, value))
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


def _place(filename: str, function: str) -> str:
    # Models, graphs and kernels have names that differ from one program to the next.
    generated = filename.startswith("<") or any(part.startswith("gradsift-") for part in PurePath(filename).parts[-3:])
    return "generated code" if generated else f"{PurePath(filename).name}:{function}"


def is_specific(site: str) -> bool:
    """Whether it names a function, so that another failure there is the same bug."""
    return re.search(r" in \S+\.py:", site) is not None and not site.endswith(_AUTOGRAD_ENGINE)


def allowed_refusals(program: Program) -> list[str]:
    """Pieces of the errors with which compiled code may decline what this caller does."""
    return list(dict.fromkeys(text for each in held_by(program, trace(program)) for text in each.may_refuse))


def without_particulars(message: str) -> str:
    """The further into a message, the more it says about this program and the less about the bug."""
    return _VARYING.sub("_", message.strip().partition("\n")[0])[:_MESSAGE_LENGTH]


def stated_limit(message: str) -> str | None:
    return next((limit for limit in _STATED_LIMITS if limit in message), None)


def _fragment(line: str, error: Error) -> str:
    """What a repro looks for in its traceback: the longest piece that does not vary, unless it would say too little."""
    longest = max((piece.strip() for piece in _VARYING.split(line[:_MESSAGE_LENGTH])), key=len)
    return longest if len(longest) >= 12 else error["type"]


def _telling_line(message: str) -> str:
    """Dynamo gives every op that fails on fake tensors the same first line, and TorchScript every op that fails."""
    for form in _WRAPPED:
        if inner := form.search(message):
            return inner[1].split("\\n")[0].rstrip("\\'\")")
    return message.strip().partition("\n")[0]


def from_exception(error: Error, log: str, compiled: Program | None = None, emulated: bool = False) -> Failure:
    """`log` is what the process printed."""
    error = storable(error)
    message, phase, text = error["message"], error["phase"], error["traceback"]
    if full := _FULL_DISK.search(text):
        raise CannotRun(f"the compiler cannot write its cache in {tempfile.gettempdir()}: {full[0]}")
    raised_in = _place(*error["frames"][-1]) if error["frames"] else ""
    summary = f"{error['type']}: {without_particulars(message)}"
    if emulated and (gap := gpu_errors.gap_in_emulation(error, raised_in, summary)):
        return Failure("error", phase, gap, "", text, f"the emulated GPU: {gap}")
    if (cause := gpu_errors.cuda_error(error)) is not None:
        # Workers share a GPU, and no program needs much of it.
        unsupported = "the GPU ran out of memory" if gpu_errors.GPU_IS_FULL.search(message) else None
        site = f"CUDA error: {without_particulars(cause)}"
        return Failure("error", phase, site, _fragment(cause, error), text, unsupported, of_device=True)
    line = _telling_line(message)
    site = f"{error['type']}: {without_particulars(gpu_errors.refused_call(error) or line)}".rstrip(": ")
    if diagnostic := gpu_errors.diagnostic(line, log):
        site += f": {without_particulars(diagnostic.split(': error: ')[-1])}"
        text += f"\nTriton printed:\n{diagnostic}"
    if frames := [frame for frame in error["frames"] if PurePath(frame[0]).name not in _PLUMBING]:
        site += f" in {_place(*frames[-1])}"
    refusals = allowed_refusals(compiled) if compiled else []
    refusal = next((allowed for allowed in refusals if allowed in message), None)
    return Failure("error", phase, site, _fragment(line, error), text, _unsupported(error, compiled), refusal)


def is_refused_graph_break(error: Error, fullgraph: bool) -> bool:
    """Under fullgraph or in a subgraph, for a limit of Dynamo's. Eager has run, so it is no user's error."""
    under_fullgraph = error["type"] == "Unsupported" and fullgraph
    is_stated = any(limit in _telling_line(error["message"]) for limit in _LIMITS_OF_SUBGRAPHS)
    in_subgraph = error["type"] == "UncapturedHigherOrderOpError" and is_stated
    blamed = any(hint in error["message"] for hint in ("likely to be a Dynamo bug", "an error when running in eager"))
    # Dynamo puts off the break for a module that it refuses, such as an LSTM, and then cannot tell its type.
    blamed &= "DelayGraphBreakVariable" not in error["message"]
    # The graph that compiled autograd captures is PyTorch's own, which it must be able to trace.
    in_model = error["phase"] == "forward" and "_engine_run_backward" not in error["traceback"]
    return (under_fullgraph or in_subgraph) and in_model and not blamed


def _unsupported(error: Error, compiled: Program | None) -> str | None:
    message = error["message"]
    if compiled and actions(compiled, Subclass) and (limit := stated_limit(message)):
        return f"a subclass: {limit}"
    if compiled and is_refused_graph_break(error, "fullgraph" in compiled.settings.flags):
        return f"a graph break where none may be: {without_particulars(_telling_line(message))}"
    if error["type"] == "NotScriptable":
        return f"TorchScript: {_VARYING.sub('_', message.strip().partition(chr(10))[0])[:120]}"
    if gpu_errors.is_gap_in_interpreter(error):
        return f"Triton's interpreter: {_VARYING.sub('_', message.replace('(', ' ', 1))[:120]}"
    return None


def from_death(death: ChildDied) -> Failure:
    if death.too_large:
        # A repro of it would take the machine down.
        return Failure("crash", "forward", "out of memory", "", "", "the process under test outgrew its memory limit")
    if death.too_slow:
        return Failure("hang", "forward", "too slow", "", "", "it compiles too slowly for an aimed run")
    _, marker, log = death.log.rpartition("gradsift phase: ")
    phase = "backward" if log.startswith("backward") else "forward"
    # Where a hang is interrupted is a matter of chance.
    site = IDLE if death.idle else "no answer, and busy"
    if death.kind == "crash":
        cause = re.search(r"Fatal Python error: (.*)", log)
        frame = re.search(r'Current thread.*\n\s+File "(.*)", line \d+ in (.*)', log)
        site = (cause[1] if cause else "the process exited") + (f" in {_place(frame[1], frame[2])}" if frame else "")
    return Failure(death.kind, phase, site, "", log.partition("\n")[2] if marker else death.log)
