"""What a campaign asks of the worker in another process. Importing this does not import torch."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import psutil

from ...strategies.ir.program import Program
from ..run.pipelines import Pipeline
from ..run.processes import ONE_THREAD, cpu_seconds
from ..run.target import Build
from ..store.finding import Finding, FindingFiles
from ..store.summary import Outcome
from ..triage.bug import Bug
from .options import Launchers, Options

if TYPE_CHECKING:
    from .worker import Worker

_workers: list[Worker] = []
_under_way: list[Iterator[FindingFiles | Outcome]] = []


def end_with_parent() -> None:
    """After `kill -9` of the campaign, a busy worker would otherwise go on for minutes."""

    def watch(parent: Any) -> None:
        parent.join()
        # A launcher has its own session, and cleans up when its socket closes.
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                if os.getsid(child.pid) == os.getsid(0):
                    child.kill()
        os._exit(1)

    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()


def timed(task: Callable[..., Any], options: Options, *args: Any) -> tuple[Any, float]:
    return task(options, *args), cpu_seconds()


def _worker(options: Options) -> Worker:
    if not _workers:
        # Started first, so that the subject imports its torch while this process imports its own.
        launchers = Launchers(options)
        os.environ.update(ONE_THREAD)
        from .worker import Worker

        launchers.ready()
        _workers.append(Worker(options, launchers))
    return _workers[0]


def start(options: Options) -> Build:
    return _worker(options).launchers.ready()


def confirm(options: Options, bug: Bug) -> bool:
    return _worker(options).witnesses.confirm(bug)


def recheck(options: Options, finding: Finding) -> Bug | str:
    return _worker(options).recheck(finding)


def examine(
    options: Options,
    subject: tuple[int, int] | tuple[Program, Pipeline],
    bugs: list[Bug],
    active: dict[str, bool],
    written: set[str],
    seconds_left: float,
) -> FindingFiles | Outcome:
    """Of a seed and an index, or a program. Stops at each pending finding, to `carry_on` once that is stored."""
    worker, deadline = _worker(options), time.time() + seconds_left
    worker.witnesses.active |= active
    from ...strategies.generate.seeded import seeded_program

    match subject:
        case int(seed), int(index):
            pipeline = options.pipelines[index % len(options.pipelines)]
            if (drawn := seeded_program(seed, index, worker.selection(pipeline))) is None:
                return Outcome(counted=["invalid"], reasons=[("invalid", "the draw was rejected")])
            _under_way[:] = [worker.examining(worker.steer(drawn), pipeline, bugs, written, deadline)]
        case Program() as program, str(pipeline):
            _under_way[:] = [worker.examining(program, pipeline, bugs, written, deadline)]
    return carry_on(options)


def carry_on(_: Options) -> FindingFiles | Outcome:
    return next(_under_way[0])
