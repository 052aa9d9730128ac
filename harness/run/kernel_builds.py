"""Without a GPU, has the kernels that a program launched built by Triton's real compiler."""

from dataclasses import replace

from ...oracles.judge.verdict import Failure
from . import failures
from .processes import ChildDied, ChildProcess, Launcher

# CPU seconds that make a hang.
_LIMIT = 120


class KernelBuilder:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._subject: ChildProcess | None = None

    def failure_in(self, kernels: dict[str, str], patience: float = 1) -> Failure | None:
        """Of the first that does not build. `kernels` has their files, each with the phase that launched it."""
        self._subject = self._subject or self._launcher.builder.subject()
        try:
            error = self._subject.run({"build": kernels}, _LIMIT * patience)["error"]
        except ChildDied as death:
            self._subject = None
            return replace(failures.from_death(death), of_build=True)
        return error and replace(failures.from_exception(error, self._subject.log, emulated=True), of_build=True)

    def close(self) -> None:
        if self._subject:
            self._subject.close()
        self._subject = None
