"""Without a GPU, has the kernels that a program launched built by Triton's real compiler."""

from dataclasses import replace

from ...oracles.judge.verdict import Failure, Run
from ..under_test.messages import BuildJob, BuildReply
from . import failures
from .processes import ChildDied, ChildProcess

# CPU seconds that make a hang.
_LIMIT = 120


def build_failure(builder: ChildProcess[BuildJob, BuildReply], job: BuildJob, patience: float) -> Failure | None:
    """Of the first kernel that does not build."""
    try:
        error = builder.run(job, _LIMIT * patience)["error"]
    except ChildDied as death:
        return replace(failures.from_death(death), of_build=True)
    return error and replace(failures.from_exception(error, builder.log, emulated=True), of_build=True)


def with_build_failure(runs: list[Run], failure: Failure) -> list[Run]:
    """It becomes the first trial's failure, unless it would hide one. What the interpreter computed is still judged."""
    first, *others = runs
    if first.failure and (failure.unsupported or not (first.failure.unsupported or first.failure.refusal)):
        return runs
    return [replace(first, failure=failure), *others]
