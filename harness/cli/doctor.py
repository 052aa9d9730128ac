"""Checks, by running small programs, that a PyTorch can be tested here."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import get_args

from ...strategies.ir.edits import with_flags
from ...strategies.ir.program import Input, Program, Settings
from ...strategies.ir.steps import Call
from ..run.checker import Case, Checker
from ..run.compiler_settings import DEVICES, misfit
from ..run.emulation import by_pipeline
from ..run.jax_process import JAX
from ..run.pipelines import PIPELINES, Pipeline, need_triton
from ..run.processes import Launcher
from ..run.proof import PLAIN, gap_in
from ..run.target import Target

_BUILT = with_flags(PLAIN, ["build_kernels"])
# Inductor passes a 0-d CPU tensor to a kernel by value, where the interpreter would round it to float32.
_RUNTIME_SCALAR = Program(
    1,
    (Input("x1", (3,)), Input("c1", (), "constant", seed=1)),
    (Call("mul", ("x1", "c1"), "t1"), Call("scale", ("t1",), "t2", {"value": 0.3})),
    ("t2",),
    settings=Settings(dynamic=True),
)


def examine(target: Target, pipelines: Sequence[Pipeline]) -> Iterator[tuple[str, str | None]]:
    """Yields each check with its problem, if it has one. By default, of each pipeline that suits the device."""
    with closing(Launcher(target)) as launcher:
        build, checker = launcher.build, Checker(launcher)
        yield f"{build.describe()}, Triton {build.triton or 'absent'}, Python {build.python}", None
        yield f"JAX {JAX.release()}", None
        for pipeline in pipelines or get_args(Pipeline):
            if unfit := misfit(pipeline, build):
                if pipelines or DEVICES.get(pipeline, build.device) == build.device:
                    yield pipeline, unfit
                continue
            proof = "compiled autograd captured" + (" and Triton kernels ran" if need_triton([pipeline]) else "")
            proof = "a differentiable graph ran" if pipeline == "torchscript" else proof
            proof += "".join(f" on {where}" for where in by_pipeline(build, [pipeline]).values())
            yield f"{pipeline}: agrees with eager and JAX; {proof}", _problem(checker, PLAIN, pipeline)
            if pipeline == "triton":
                yield "triton: Triton's real compiler builds the kernels", _problem(checker, _BUILT, pipeline)
            if pipeline in ("triton", "triton_cpu"):
                problem = _problem(checker, _RUNTIME_SCALAR, pipeline)
                yield f"{pipeline}: runtime scalars keep float64 precision", problem


def _problem(checker: Checker, program: Program, pipeline: Pipeline) -> str | None:
    case = Case(program, PIPELINES[pipeline])
    verdict = checker.check(case)
    if verdict.mismatches:
        symptom = verdict.mismatches[0].symptom
        return symptom.detail or f"wrong {symptom.kind}"
    missing = {
        "JAX did not answer": verdict.jax_checked,
        "its kernels were not generated for a GPU": verdict.gpu_kernels or PIPELINES[pipeline].kernels != "triton",
        "its kernels were not built": verdict.gpu_binaries or program is not _BUILT,
    }
    return gap_in(checker, case, verdict) or next((text for text, fine in missing.items() if not fine), None)
