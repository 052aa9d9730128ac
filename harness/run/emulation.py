"""Says what was real and what was emulated, and writes the file that emulates a GPU for a repro."""

import ast
from collections.abc import Iterable
from pathlib import Path

from .pipelines import PIPELINES, BackendConfig, need_triton
from .target import Build

FILE = "gpu_emulation.py"
SET_UP = """\
device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cpu":
    from gpu_emulation import emulate_gpu

    emulate_gpu({arguments})"""
_PARTS = ("interpreter.py", "gpu_codegen.py", "building.py")
_HEAD = '''\
"""Lets a repro run without a GPU: Inductor generates code for an H100, which Triton interprets or only compiles."""

import atexit
'''
_TAIL = '''\
def emulate_gpu(only_build: bool = False) -> None:
    """Call it before Triton is imported."""
    if only_build:
        build_kernels_without_running()
    else:
        interpret_triton_kernels()
    use_absent_gpu()
    until_exit = contextlib.ExitStack()
    until_exit.enter_context(generating_for_gpu())
    atexit.register(until_exit.close)
'''


def is_emulated(build: Build, config: BackendConfig) -> bool:
    """Whether Inductor generates for a GPU that is not there. CUDA graphs cannot be emulated."""
    return build.interpreted and config.kernels == "triton" and not config.cudagraphs


def ran_on(build: Build, config: BackendConfig, failed_to_build: bool = False) -> str:
    if build.device == "cuda":
        return "a real GPU"
    if not config.uses_triton:
        return "the CPU, with nothing emulated"
    if not is_emulated(build, config):
        return "the CPU, with Inductor's Triton code for a CPU run in Triton's interpreter"
    if failed_to_build:
        return "an emulated H100, with Inductor's real GPU code given to Triton's real compiler"
    return "an emulated H100, with Inductor's real GPU code run in Triton's interpreter, and library ops on the CPU"


def by_pipeline(build: Build, pipelines: Iterable[str]) -> dict[str, str]:
    return {name: ran_on(build, PIPELINES[name]) for name in pipelines if need_triton([name])}


def source() -> str:
    """The code that a process under test runs, in one file."""

    def without_docstring(name: str) -> str:
        text = (Path(__file__).parents[1] / "under_test" / name).read_text(encoding="utf-8")
        return "".join(text.splitlines(keepends=True)[ast.parse(text).body[0].end_lineno :])

    return "\n".join([_HEAD, *map(without_docstring, _PARTS), "", _TAIL]).replace("  # pyright: ignore", "")
