"""Starts the process that runs the script, passes its messages on, and notices when it crashes or hangs."""

import contextlib
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from ...run.processes import cpu_seconds, descendants, kill_with_descendants
from .messages import Checking, Compiled, Ended, Message, Request, Result

# It imports nothing from the working directory, as `python SCRIPT` would not.
_COMMAND = ["-P", "-c", f"from {__package__}.child import main; main()"]
_LOG_TAIL = 2**16
# A process that uses no CPU is given this share of the time that a busy one is.
_IDLE_SHARE = 1 / 3


@dataclass
class Died(Exception):
    is_hang: bool
    how: str
    # The end of what it printed, with its Python stack.
    log: str


def messages(request: Request, log: Path, hang_after: float) -> Iterator[Message]:
    """Up to `Ended`. Raises Died."""
    ours, theirs = socket.socketpair()
    # What is cached from before might hide a change, and the user's cache has no use for shrunk graphs.
    with tempfile.TemporaryDirectory(prefix="gradsift-", ignore_cleanup_errors=True) as cache, log.open("ab") as file:
        environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": cache, "PYTHONUNBUFFERED": "1"}
        command = [sys.executable, *_COMMAND, str(theirs.fileno())]
        with theirs:
            child = psutil.Popen(command, stdout=file, stderr=file, pass_fds=[theirs.fileno()], env=environment)
        seen: set[psutil.Process] = set()
        try:
            with Connection(ours.detach()) as channel:
                channel.send(request)
                yield from _until_end(child, channel, log, hang_after, seen)
        finally:
            kill_with_descendants(child, *seen)
            child.wait()


def _until_end(
    child: psutil.Popen, channel: Connection, log: Path, hang_after: float, seen: set[psutil.Process]
) -> Iterator[Message]:
    """Adds to `seen` the descendants that would outlive the process, such as a data loader's workers."""
    # The process that is checking a call, if one is.
    checking: int | None = None
    is_compiled = False
    idle, busy, last = 0, 0.0, cpu_seconds(child.pid)
    while True:
        if channel.poll(1):
            try:
                message = channel.recv()
            except (EOFError, ConnectionError):
                break
            if checking and (isinstance(message, Result | Ended) or getattr(message, "pid", checking) != checking):
                # Only one process checks at a time, so that one has gone.
                raise Died(False, "a fork of it ended", _tail(log))
            if isinstance(message, Ended) and message.exits:
                seen.update(descendants(child))
                with contextlib.suppress(psutil.TimeoutExpired):
                    child.wait(hang_after)
            yield message
            if isinstance(message, Ended):
                return
            if isinstance(message, Checking):
                checking = message.number and message.pid
            is_compiled = message.if_it_dies is not None if isinstance(message, Compiled) else is_compiled
            idle, busy, last = 0, 0, cpu_seconds(child.pid)
            continue
        if child.poll() is not None:
            break
        seen.update(living := descendants(child))
        if checking not in (None, child.pid, *(each.pid for each in living)):
            raise Died(False, "a fork of it ended", _tail(log))
        now = cpu_seconds(child.pid)
        # A second counts once however many threads run, and less on a machine that is busy with other work.
        idle, busy, last = idle + 1 if abs(now - last) < 0.015 else 0, busy + min(1, max(0, now - last)), now
        if checking and is_compiled and (busy > hang_after or idle > hang_after * _IDLE_SHARE):
            # It answers this signal with its stack.
            os.kill(checking, signal.SIGUSR2)
            time.sleep(0.3)
            raise Died(True, "it made no progress, and was " + ("idle" if idle else "busy"), _tail(log))
    code = int(child.wait())
    raise Died(False, f"it ended with {signal.Signals(-code).name if code < 0 else f'exit code {code}'}", _tail(log))


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL))
        return file.read().decode(errors="replace")
