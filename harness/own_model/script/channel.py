"""The script's end of the connection to the command, which its forks share."""

import contextlib
import fcntl
import os
import tempfile
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import IO

from ...under_test.torch_internals import finished_phases
from .messages import Message, Progress, Request


@contextlib.contextmanager
def _locked(file: IO[bytes]) -> Iterator[None]:
    """Against other processes. One that dies lets go."""
    fcntl.lockf(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.lockf(file, fcntl.LOCK_UN)


class Channel:
    def __init__(self, descriptor: int) -> None:
        # A program that the script starts would keep it open after a crash.
        os.set_inheritable(descriptor, False)
        self._connection = Connection(descriptor)
        self.request: Request = self._connection.recv()
        self._sending, self._checking = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        self._renew_lock()
        os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._in_process = threading.Lock()

    def send(self, message: Message) -> None:
        with self._in_process, _locked(self._sending):
            self._connection.send(message)

    def next_number(self) -> int:
        """Of a check, among those of all processes. Only the one that is checking may ask."""
        return os.pwrite(self._checking.fileno(), b".", size := os.fstat(self._checking.fileno()).st_size) + size

    def closes_within(self, seconds: float) -> bool:
        """The command sends nothing after its request."""
        return self._connection.poll(seconds)

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """One process at a time does, and reports the compiler's progress meanwhile."""
        is_over = threading.Event()

        def report() -> None:
            seen = finished_phases()
            while not is_over.wait(1):
                before, seen = seen, finished_phases()
                if seen != before:
                    self.send(Progress())

        with _locked(self._checking):
            threading.Thread(target=report, daemon=True).start()
            try:
                yield
            finally:
                is_over.set()
