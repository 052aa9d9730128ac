"""What a campaign asks of the worker in another process. Importing this does not import torch."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil

from ..run.processes import ONE_THREAD, cpu_seconds
from ..run.target import Build
from ..store.finding import Finding
from ..store.known_file import Known
from ..store.summary import Outcome
from ..triage.bug import Bug
from ..triage.known import Standing
from .options import Launchers, Options

if TYPE_CHECKING:
    from ..run.pipelines import Pipeline
    from ..run.proof import Proof
    from .worker import Worker

_workers: list[Worker] = []


class Context(NamedTuple):
    """What the campaign has learnt so far, and how long it will go on."""

    bugs: list[Bug]
    written: set[str]
    standings: dict[str, Standing]
    seconds_left: float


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
        # Started first, so that the process under test imports its torch while this one imports its own.
        launchers = Launchers(options)
        os.environ.update(ONE_THREAD)
        from .worker import Worker

        launchers.ready()
        _workers.append(Worker(options, launchers))
    return _workers[0]


def start(options: Options) -> Build:
    return _worker(options).launchers.ready()


def prove(options: Options, pipeline: Pipeline) -> Proof:
    from ..run import proof

    return proof.prove(_worker(options).triage_checker, options.top(pipeline))


def standing_of(options: Options, known: Known) -> Standing:
    return _worker(options).standing_of(known)


def recheck(options: Options, finding: Finding) -> Bug | str:
    return _worker(options).recheck(finding)


def check(options: Options, context: Context, source: tuple[int, int] | Finding) -> Outcome:
    """The program of a seed and an index, or that of a pending finding."""
    worker, deadline = _worker(options), time.time() + context.seconds_left
    worker.known_bugs.standings |= context.standings
    if isinstance(source, Finding):
        return worker.check(source.program, source.pipeline, context.bugs, context.written, deadline)
    from ...strategies.generate.seeded import seeded_program

    seed, index = source
    pipeline = options.pipeline_of(index)
    if (program := seeded_program(seed, index, worker.selection(pipeline))) is None:
        return Outcome(counted=["invalid"], reasons=[("invalid", "the draw was rejected")])
    return worker.check(program, pipeline, context.bugs, context.written, deadline)


def minimize(options: Options, context: Context, outcome: Outcome) -> Outcome:
    return _worker(options).minimize(outcome, context.written, time.time() + context.seconds_left)
