"""Keeps JAX in a process of its own, so that a crash of XLA costs only JAX's opinion of one program."""

import os
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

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
        self._server: tuple[subprocess.Popen[bytes], ChildProcess[JaxJob, JaxReply]] | None = None

    def _start(self) -> tuple[subprocess.Popen[bytes], ChildProcess[JaxJob, JaxReply]]:
        ours, theirs = socket.socketpair()
        log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.jax_server", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                # A user's op finds its imports where this process does.
                env={**os.environ, **ONE_THREAD, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )
        return process, ChildProcess(Connection(ours.detach()), log, None)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """A function of `jax_runtime`. After JaxFailed, the next call has a new process."""
        if self._server and self._server[0].poll() is not None:
            self.close()
        self._server = self._server or self._start()
        try:
            reply = self._server[1].run({"function": function, "args": args, "ops": self.ops}, _LIMIT)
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
        if self._server:
            self._server[1].close()
            self._server[0].wait()
        self._server = None


JAX = JaxProcess()
