"""Starts child processes, talks to them, and notices when one crashes or hangs."""

import contextlib
import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, Generic, Literal, TypeVar

import psutil
from msgspec.structs import replace

from ..errors import CannotRun
from ..under_test.messages import LOADING, LaunchRequest
from .target import Build, Target

# The other interpreter need not have gradsift, and must not import a torch from the working directory.
_BOOTSTRAP = """\
import importlib.util, sys
sys.path[:] = filter(None, sys.path)
spec = importlib.util.spec_from_file_location("gradsift_under_test", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module("gradsift_under_test.launcher").main(int(sys.argv[2]))
"""
# A preload may build an extension, or wait while another worker does. So there is a notice long before the limit.
START_SECONDS, _NOTICE_SECONDS = 600, 60
# A compiler can also go round in circles, finishing one phase after another, so a whole job has this many limits.
_TOTAL_FACTOR = 6
# How much a child process may grow.
MEMORY_LIMIT = 4 * 2**30
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")

Sent = TypeVar("Sent")
Received = TypeVar("Received")


def descendants(process: psutil.Process) -> list[psutil.Process]:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.children(recursive=True)
    return []


def kill_with_descendants(process: psutil.Process, *others: psutil.Process) -> None:
    for each in (*descendants(process), *others, process):
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()


def cpu_seconds(pid: int | None = None) -> float:
    """Used so far by a process and all its descendants, living or waited for."""
    pid = pid or os.getpid()
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
            # Its user and system time, and those of the children that it has waited for.
            ticks = sum(map(int, stat.read().rpartition(b")")[2].split()[11:15]))
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return ticks / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, _children(pid)))


def _children(pid: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
        if not _KERNEL_LISTS_CHILDREN:
            # This reads the file of every process on the machine.
            return [child.pid for child in psutil.Process(pid).children()]
        for thread in os.listdir(f"/proc/{pid}/task"):
            with (
                contextlib.suppress(FileNotFoundError, ProcessLookupError),
                open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as listed,
            ):
                children += map(int, listed.read().split())
    return children


@dataclass
class ChildDied(Exception):
    kind: Literal["crash", "hang"]
    # What it printed during the job, ending with its Python stack.
    log: str
    idle: bool = False
    too_large: bool = False
    # It was stopped while it still made progress.
    too_slow: bool = False


class Launcher:
    """Starts importing at once; `build` and `fork` wait for that."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.started_at = time.time()
        self._builder: Launcher | None = None
        self._start()

    def _start(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="gradsift-", ignore_cleanup_errors=True)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._control, theirs = socket.socketpair()
        # It ends, with its children, once ours is closed.
        self._lifeline, their_lifeline = socket.socketpair()
        package = Path(__file__).parents[1] / "under_test" / "__init__.py"
        command = [self.target.python, "-c", _BOOTSTRAP, str(package), str(theirs.fileno())]
        try:
            with theirs, their_lifeline:
                self._process = subprocess.Popen(
                    command,
                    stdin=their_lifeline.fileno(),
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[theirs.fileno()],
                    env=self._environment,
                    start_new_session=True,
                )
        except OSError as error:
            raise CannotRun(f"cannot run the interpreter {self.target.python}: {error.strerror}") from error
        self._channel = Connection(os.dup(self._control.fileno()))
        self._build: Build | None = None
        self._spent = False
        request = LaunchRequest(
            device=self.target.device,
            slot=self.target.slot,
            triton=self.target.triton,
            only_builds=self.target.only_builds,
            preloads=self.target.here(self.target.preloads),
            backend=self.target.backend,
            scratch=self._scratch.name,
        )
        with contextlib.suppress(ConnectionError):
            self._channel.send(request)

    @property
    def _environment(self) -> dict[str, str]:
        caches = {"TORCHINDUCTOR_CACHE_DIR": self._scratch.name, "TRITON_CACHE_DIR": self._scratch.name}
        # The launcher switches the interpreter on where it says so, and nowhere else.
        return {**ONE_THREAD, **os.environ, **caches, "TRITON_INTERPRET": "0"}

    @property
    def environment(self) -> dict[str, str]:
        """For a script that is to run as a process under test does, on its GPU or on none."""
        return {**self._environment, "CUDA_VISIBLE_DEVICES": self.build.visible_gpus}

    @property
    def builder(self) -> "Launcher":
        """Its processes build kernels with Triton's compiler. It starts when first needed."""
        self._builder = self._builder or Launcher(replace(self.target, device="cpu", only_builds=True))
        return self._builder

    @property
    def build(self) -> Build:
        if self._build is None:
            reply = self._first_reply()
            if isinstance(reply, str):
                self._kill()
                raise CannotRun(reply)
            self._build = Build(**reply)
        return self._build

    def _first_reply(self) -> dict[str, Any] | str:
        python = self.target.python
        try:
            if not self._channel.poll(_NOTICE_SECONDS):
                if self.target.slot == 0 and (loading := self._loading) != "torch":
                    print(f"gradsift: still waiting for {loading}", file=sys.stderr)
                if not self._channel.poll(START_SECONDS - _NOTICE_SECONDS):
                    return f"{python} did not load {self._loading} within {START_SECONDS} seconds"
            return self._channel.recv()
        except (EOFError, ConnectionError):
            said = [line for line in _read(self._log).splitlines() if line.strip() and not line.startswith(LOADING)]
            return f"{python} stopped while loading {self._loading}: {said[-1] if said else 'it printed nothing'}"

    @property
    def _loading(self) -> str:
        _, marker, rest = _read(self._log).rpartition(LOADING)
        return rest.partition("\n")[0] if marker else "torch"

    def fork(self, theirs: socket.socket, log: IO[bytes]) -> object:
        """Starts a `ChildProcess`."""
        if self._spent or (self._build and self._process.poll() is not None):
            # A launcher that cannot fork has become the last process under test, and ends with it.
            self._start()
        self._spent = not self.build.forks
        socket.send_fds(self._control, [b"."], [theirs.fileno(), log.fileno()])
        return self._scratch, self._control, self._lifeline

    def close(self) -> None:
        if self._builder:
            self._builder.close()
        self._kill()
        for resource in (self._channel, self._control, self._lifeline, self._log):
            resource.close()

    def _kill(self) -> None:
        # Once it has been waited for, its id may be another's.
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._scratch.cleanup()


def _read(log: IO[bytes]) -> str:
    size = os.fstat(log.fileno()).st_size
    return os.pread(log.fileno(), 2**16, max(0, size - 2**16)).decode(errors="replace")


class ChildProcess(Generic[Sent, Received]):
    """Starts with its first job, and again with the first after it has died or been closed."""

    def __init__(self, start: Callable[[socket.socket, IO[bytes]], object]) -> None:
        """`start` hands a new process its socket and its log, and returns what must live as long as it does."""
        self._start_with = start
        self.is_running = False

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        self._channel, self._log = Connection(ours.detach()), tempfile.TemporaryFile("a+b")  # noqa: SIM115
        with theirs:
            self._kept_alive = self._start_with(theirs, self._log)
        try:
            self._process = psutil.Process(self._channel.recv())
        except (EOFError, ConnectionError) as error:
            raise RuntimeError(f"a subprocess could not start:\n{self.log}") from error
        self._size_at_start, self.is_running = self._size(), True

    def _size(self) -> int:
        """Without mapped files: CUDA's libraries are gigabytes of them, loaded as ops first need them."""
        memory: Any = self._process.memory_info()
        return memory.rss - memory.shared

    @property
    def log(self) -> str:
        """What it has printed since the latest job began."""
        return _read(self._log)

    @property
    def share_of_memory_limit(self) -> float:
        with contextlib.suppress(psutil.NoSuchProcess):
            return (self._size() - self._size_at_start) / MEMORY_LIMIT if self.is_running else 0
        return 0

    def run(self, job: Sent, cpu_limit: float, worth: float = math.inf) -> Received:
        """Raises ChildDied. A job that is only slow is given up after the CPU seconds that it is `worth`."""
        if not self.is_running:
            self._start()
        self._log.truncate(0)
        try:
            self._channel.send(job)
            reply = self._wait(cpu_limit, worth)
        except (EOFError, ConnectionError, psutil.NoSuchProcess):
            raise self._died("crash") from None
        if "internal" in reply:
            raise RuntimeError(f"a subprocess could not run a job:\n{reply['internal']}")
        return reply

    def _wait(self, cpu_limit: float, worth: float) -> Any:
        """A hang burns its CPU time or stops using any. Neither is what a busy machine looks like.

        A compile that is only slow keeps finishing phases, which the process reports with None.
        """
        if self._channel.poll(1) and (reply := self._channel.recv()):
            return reply
        start = progress = last = cpu_seconds(self._process.pid)
        idle = 0
        while True:
            progressed = self._channel.poll(1)
            if progressed and (reply := self._channel.recv()):
                return reply
            if self.share_of_memory_limit > 1:
                self.close()
                raise ChildDied("crash", "", too_large=True)
            now = cpu_seconds(self._process.pid)
            if progressed and now - start > worth:
                self.close()
                raise ChildDied("hang", "", too_slow=True)
            idle = idle + 1 if abs(now - last) < 0.015 and not progressed else 0
            last, progress = now, now if progressed else progress
            if now - progress > cpu_limit or now - start > _TOTAL_FACTOR * cpu_limit or idle > cpu_limit / 2:
                # It answers this signal with its stack.
                self._process.send_signal(signal.SIGUSR1)
                time.sleep(0.3)
                raise self._died("hang", idle=idle > 0)

    def _died(self, kind: Literal["crash", "hang"], idle: bool = False) -> ChildDied:
        log = self.log
        self.close()
        return ChildDied(kind, log, idle)

    def close(self) -> None:
        if not self.is_running:
            return
        self.is_running = False
        kill_with_descendants(self._process)
        self._channel.close()
        self._log.close()
