"""Turns an exception, a crash or a hang in the subject into a Failure that can be recognised again."""

import re
import tempfile
from pathlib import PurePath
from typing import Any

from ...oracles.judge.verdict import Failure
from ...strategies.constructs.subclasses import subclass_of
from ...strategies.ir.program import Program, caller_steps
from ...strategies.ops import OPS
from ..errors import CannotRun
from .processes import ChildDied

# Numbers, lists, which argument it was, and the names that a graph gives its nodes.
_VARYING = re.compile(r"argument '\w+'|\[[^\]]*\]|\([^)]*\)|0x[0-9a-f]+|\S*/\S+|\w*\d\w*")
# A dispatcher's frame says nothing about who called it wrongly.
_PLUMBING = {"_ops.py", "_stats.py", "_compile.py", "_pytree.py", "torch_internals.py", "gpu_codegen.py"}
_WRAPPED = [
    re.compile(r"fake tensors: (?s:.*?): got \w+\(['\"](.*)"),
    re.compile(r"^Failed running call_(?s:.*?)\):\n(.*)"),
    re.compile(r"^RuntimeError\(.(device-side assert triggered)"),
    re.compile(r"failed in the TorchScript interpreter(?s:.*)\n\w*Error: (.*)"),
]
# PyTorch says in so many words that it does not do these with tensor subclasses.
STATED_LIMITS = (
    "NestedTensor support not implemented",
    "view_fn not supported by compiled autograd",
    "which is not supported by FakeTensorMode",
    "no rule registered for HOP trace_wrapped and subclass",
    "torch.compile is currently being used with tensor subclass inputs",
    "is a tensor subclass. This is not supported today",
)
# Triton's passes all fail with these words, and print the reason.
_PASS_FAILED = "PassManager::run failed"
# Its front end quotes the kernel, and points at the faulty call.
_POINTED_AT = re.compile(r"^at \d+:\d+:\n(?s:.*)\n(?P<line>.*)\n(?P<indent> *)\^\n?(?P<why>.*)")
_DIAGNOSTIC = re.compile(r"(?:^Unsupported .*\n)?(?:^LLVM ERROR|^.*: error): .*", re.MULTILINE)
_CUDA_ERROR = re.compile(r"(?:CUDA (?:driver )?error|cuDNN error|cusolver error|Triton Error \[CUDA\]): (.*)")
_GPU_IS_FULL = re.compile(r"CUDA out of memory|: out of memory|_STATUS_ALLOC_FAILED")
_ASKS_FOR_A_GPU = re.compile(r"no NVIDIA driver|No CUDA GPUs|not compiled with CUDA|driver version is|no CUDA-capable")
# Only for the 16-bit floats has CUDA many kernels that the CPU lacks.
_NO_CPU_KERNEL = re.compile(
    r"run '(aten::\S+)' with arguments from the 'CPU'|\"(\w+)\" not implemented for '(?:Half|BFloat16)'"
)
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded")
_MESSAGE_LENGTH = 96
IDLE = "no answer, and idle"


def _place(filename: str, function: str) -> str:
    # Models, graphs and kernels have names that differ from one program to the next.
    generated = filename.startswith("<") or any(part.startswith("gradsift-") for part in PurePath(filename).parts[-3:])
    return "generated code" if generated else f"{PurePath(filename).name}:{function}"


def is_specific(site: str) -> bool:
    """Whether it names a function, so that another failure there is the same bug."""
    return re.search(r" in \S+\.py:", site) is not None


def allowed_refusals(program: Program) -> list[str]:
    """Pieces of the errors with which compiled code may decline what this caller does."""
    actions = set(program.schedule.actions)
    writes = program.schedule.overwritten or any(OPS[c.op].kind == "write" for c in caller_steps(program, "after"))
    refusals = {
        "does not currently support double backward": "create_graph" in actions,
        "does not currently support higher order gradients": "create_graph" in actions,
        "compiled_autograd does not support create_graph": "create_graph" in actions,
        "compiled with non-empty donated buffers": actions & {"per_output", "retain_graph", "create_graph"},
        # It may have saved other tensors than eager.
        "has been modified by an inplace operation": writes,
    }
    return [text for text, allowed in refusals.items() if allowed]


def without_particulars(message: str) -> str:
    """The further into a message, the more it says about this program and the less about the bug."""
    return _VARYING.sub("_", message.strip().partition("\n")[0])[:_MESSAGE_LENGTH]


def from_exception(error: dict[str, Any], log: str, compiled: Program | None = None, emulated: bool = False) -> Failure:
    """`log` is what the subject printed."""
    if full := _FULL_DISK.search(error["traceback"]):
        raise CannotRun(f"the compiler cannot write its cache in {tempfile.gettempdir()}: {full[0]}")
    if emulated and (gap := _gap_in_emulation(error)):
        return Failure("error", error["phase"], gap, "", error["traceback"], f"the emulated GPU: {gap}")
    if error["broke_device"] or _CUDA_ERROR.search(error["message"]) or _GPU_IS_FULL.search(error["message"]):
        return _of_device(error)
    # Dynamo gives every op that fails on fake tensors the same first line, and TorchScript every op that fails.
    inner = next(filter(None, (form.search(error["message"]) for form in _WRAPPED)), None)
    line = inner[1].split("\\n")[0].rstrip("'\")") if inner else error["message"].strip().partition("\n")[0]
    frames = [frame for frame in error["frames"] if PurePath(frame[0]).name not in _PLUMBING]
    what, text = f"{error['type']}: {without_particulars(_faulty_call(error) or line)}".rstrip(": "), error["traceback"]
    if _PASS_FAILED in line and (diagnostic := _DIAGNOSTIC.search(log)):
        what += f": {without_particulars(diagnostic[0].split(': error: ')[-1])}"
        text += f"\nTriton printed:\n{diagnostic[0]}"
    site = f"{what} in {_place(*frames[-1])}" if frames else what
    fragment = max((piece.strip() for piece in _VARYING.split(line[:_MESSAGE_LENGTH])), key=len)
    if len(fragment) < 12:
        fragment = error["type"]
    refusal = next(
        (text for text in (allowed_refusals(compiled) if compiled else []) if text in error["message"]), None
    )
    return Failure("error", error["phase"], site, fragment, text, _unsupported(error, compiled), refusal)


def _faulty_call(error: dict[str, Any]) -> str | None:
    """The call in a kernel that Triton's front end refused, and why."""
    if error["type"] != "CompilationError" or not (fault := _POINTED_AT.search(error["message"])):
        return None
    called = fault["line"][len(fault["indent"]) :].partition("(")[0]
    return f"{called}: {fault['why'].replace('(', ' ', 1)}"


def _of_device(error: dict[str, Any]) -> Failure:
    """CUDA reports an error at some later call, so where it was raised, and by which library, is chance."""
    reported = _CUDA_ERROR.search(error["message"])
    cause = (reported[1] if reported else error["message"]).strip().partition("\n")[0].partition(" when calling")[0]
    fragment = max((piece.strip() for piece in _VARYING.split(cause)), key=len) or error["type"]
    # Workers share a GPU, and no program needs much of it.
    full = "the GPU ran out of memory" if _GPU_IS_FULL.search(error["message"]) else None
    site = f"CUDA error: {without_particulars(cause)}"
    return Failure("error", error["phase"], site, fragment, error["traceback"], full, of_device=True)


def _gap_in_emulation(error: dict[str, Any]) -> str | None:
    place = _place(*error["frames"][-1]) if error["frames"] else ""
    if _ASKS_FOR_A_GPU.search(error["message"]):
        return "the compiler asked for the real one"
    # An answer that only the real one has, or a graph that cannot be relabelled.
    if place.startswith("gpu_codegen.py:") or "'types.SimpleNamespace' object has no attribute" in error["message"]:
        return f"{error['type']}: {without_particulars(error['message'])}"
    if (missing := _NO_CPU_KERNEL.search(error["message"])) and place in ("generated code", "_ops.py:__call__"):
        return f"the CPU has no such kernel as {missing[1] or missing[2]}"
    return None


def _unsupported(error: dict[str, Any], compiled: Program | None) -> str | None:
    if (
        compiled
        and subclass_of(compiled)
        and (limit := next((t for t in STATED_LIMITS if t in error["message"]), None))
    ):
        return f"a subclass: {limit}"
    if error["type"] == "NotScriptable":
        return f"TorchScript: {_VARYING.sub('_', error['message'].strip().partition(chr(10))[0])[:120]}"
    # A name that a kernel never defined, or an assertion of its own, would fail on a GPU too.
    if error["type"] == "InterpreterError" and not re.search("NameError|device-side assert", error["message"]):
        return f"Triton's interpreter: {_VARYING.sub('_', error['message'].replace('(', ' ', 1))[:120]}"
    return None


def from_death(death: ChildDied) -> Failure:
    if death.too_large:
        # A repro of it would take the machine down.
        return Failure("crash", "forward", "out of memory", "", "", "the subject outgrew its memory limit")
    _, marker, log = death.log.rpartition("gradsift phase: ")
    phase = "backward" if log.startswith("backward") else "forward"
    # Where a hang is interrupted is a matter of chance.
    site = IDLE if death.idle else "no answer, and busy"
    if death.kind == "crash":
        cause = re.search(r"Fatal Python error: (.*)", log)
        frame = re.search(r'Current thread.*\n\s+File "(.*)", line \d+ in (.*)', log)
        site = (cause[1] if cause else "the process exited") + (f" in {_place(frame[1], frame[2])}" if frame else "")
    return Failure(death.kind, phase, site, "", log.partition("\n")[2] if marker else death.log)
