"""Keeps JAX in a process of its own, so that a crash of XLA costs only JAX's opinion of one program."""

import os
import re
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import IO, Any

from ...oracles.judge import jax_runtime
from ...oracles.judge.verdict import JaxFailed
from ..errors import CannotRun
from ..under_test.messages import JaxJob, JaxReply
from .failures import without_particulars
from .processes import ONE_THREAD, ChildDied, ChildProcess

# CPU seconds that make a hang.
_LIMIT = 120
# How XLA logs the check that it aborts on.
_FAILED_CHECK = re.compile(r"^F\d{4} .*?\] (.*)", re.MULTILINE)


class JaxProcess:
    def __init__(self) -> None:
        # The files that declare a user's ops, with their JAX meanings.
        self.ops: list[str] = []
        self._server = ChildProcess[JaxJob, JaxReply](self._start)
        self._process: subprocess.Popen[bytes] | None = None

    def _start(self, theirs: socket.socket, log: IO[bytes]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.jax_server", str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[theirs.fileno()],
            # A user's op finds its imports where this process does.
            env={**os.environ, **ONE_THREAD, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """A function of `jax_runtime`. After JaxFailed, the next call has a new process."""
        if self._process and self._process.poll() is not None:
            self.close()
        try:
            reply = self._server.run({"function": function, "args": args, "ops": self.ops}, _LIMIT)
        except ChildDied as death:
            self.close()
            check = _FAILED_CHECK.search(death.log)
            cause = f": {without_particulars(check[1])}" if check else ""
            raise JaxFailed("JAX hung" if death.kind == "hang" else f"JAX crashed{cause}") from None
        if reply["failed"] is not None:
            # A failed callback poisons every later effect.
            self.close()
            raise JaxFailed(f"XLA failed: {without_particulars(reply['failed'])}")
        return reply["value"]

    def release(self) -> str:
        """Raises CannotRun if JAX does not work at all, which would otherwise pass for abstaining."""
        try:
            return self.call(jax_runtime.release)
        except (JaxFailed, RuntimeError) as error:
            raise CannotRun(f"JAX does not work here: {str(error).strip().splitlines()[-1]}") from error

    def close(self) -> None:
        self._server.close()
        if self._process:
            self._process.wait()


JAX = JaxProcess()
