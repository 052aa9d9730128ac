"""Without a GPU, has the kernels that a program launched built by Triton's real compiler."""

from dataclasses import replace

from ...oracles.judge.verdict import Failure, Run
from ..under_test.messages import BuildJob, BuildReply, Phase
from . import failures
from .processes import ChildDied, ChildProcess, Launcher

# CPU seconds that make a hang.
_LIMIT = 120


class KernelBuilder:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._process: ChildProcess[BuildJob, BuildReply] | None = None

    def failure_in(self, kernels: dict[str, Phase], patience: float = 1) -> Failure | None:
        """Of the first that does not build. `kernels` has their files, each with the phase that launched it."""
        self._process = self._process or self._launcher.builder.new_process()
        try:
            error = self._process.run({"build": kernels}, _LIMIT * patience)["error"]
        except ChildDied as death:
            self._process = None
            return replace(failures.from_death(death), of_build=True)
        return error and replace(failures.from_exception(error, self._process.log, emulated=True), of_build=True)

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process = None


def with_build_failure(runs: list[Run], failure: Failure) -> list[Run]:
    """It becomes the first trial's failure, unless it would hide one. What the interpreter computed is still judged."""
    first, *others = runs
    if first.failure and (failure.unsupported or not (first.failure.unsupported or first.failure.refusal)):
        return runs
    return [replace(first, failure=failure), *others]
