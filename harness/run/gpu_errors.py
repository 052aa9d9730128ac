"""Reads the errors of CUDA, of Triton and of the emulated GPU."""

import re

from ..under_test.messages import Error

_CUDA_ERROR = re.compile(r"(?:CUDA (?:driver )?error|cuDNN error|cusolver error|Triton Error \[CUDA\]): (.*)")
GPU_IS_FULL = re.compile(r"CUDA out of memory|: out of memory|_STATUS_ALLOC_FAILED")
# Triton's front end quotes the kernel, and points at the faulty call.
_POINTED_AT = re.compile(r"^at \d+:\d+:\n(?s:.*)\n(?P<line>.*)\n(?P<indent> *)\^\n?(?P<why>.*)")
_DIAGNOSTIC = re.compile(r"(?:^Unsupported .*\n)?(?:^LLVM ERROR|^.*: error): .*", re.MULTILINE)
_ASKS_FOR_A_GPU = re.compile(
    r"no NVIDIA driver|No CUDA GPUs|not compiled with CUDA|driver version is|no CUDA-capable|re-initialize CUDA"
)
# Only for the 16-bit floats has CUDA many kernels that the CPU lacks.
_NO_CPU_KERNEL = re.compile(
    r"run '(aten::\S+)' with arguments from the 'CPU'|\"(\w+)\" not implemented for '(?:Half|BFloat16)'"
)


def cuda_error(error: Error) -> str | None:
    """What went wrong on the device, if it did. CUDA reports it at a later call, so which call that was is chance."""
    reported = _CUDA_ERROR.search(error["message"])
    if not (reported or error["broke_device"] or GPU_IS_FULL.search(error["message"])):
        return None
    return (reported[1] if reported else error["message"]).strip().partition("\n")[0].partition(" when calling")[0]


def refused_call(error: Error) -> str | None:
    """The call in a kernel that Triton's front end refused, and why."""
    if error["type"] != "CompilationError" or not (fault := _POINTED_AT.search(error["message"])):
        return None
    called = fault["line"][len(fault["indent"]) :].partition("(")[0]
    return f"{called}: {fault['why'].replace('(', ' ', 1)}"


def diagnostic(message: str, log: str) -> str | None:
    """Triton's passes all fail with the same words, and print the reason."""
    printed = _DIAGNOSTIC.search(log)
    return printed[0] if printed and "PassManager::run failed" in message else None


def is_gap_in_interpreter(error: Error) -> bool:
    """A name that a kernel never defined, or an assertion of its own, would fail on a GPU too."""
    return error["type"] == "InterpreterError" and not re.search("NameError|device-side assert", error["message"])


def gap_in_emulation(error: Error, raised_in: str, summary: str) -> str | None:
    if _ASKS_FOR_A_GPU.search(error["message"]):
        return "the compiler asked for the real one"
    # An answer that only the real one has, or a graph that cannot be relabelled.
    if raised_in.startswith("gpu_codegen.py:") or "'types.SimpleNamespace' object has no attribute" in error["message"]:
        return summary
    if (missing := _NO_CPU_KERNEL.search(error["message"])) and raised_in in ("generated code", "_ops.py:__call__"):
        return f"the CPU has no such kernel as {missing[1] or missing[2]}"
    return None
