"""What a campaign asks of the worker in a pool process. Importing this does not import torch."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from .bugs import Bug
from .finding import Finding
from .options import Launchers, Options
from .outcome import Outcome
from .processes import ONE_THREAD
from .target import Build

if TYPE_CHECKING:
    from .worker import Worker

_workers: list[Worker] = []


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
    seed: int,
    index: int,
    bugs: list[Bug],
    active: dict[str, bool],
    written: set[str],
    deadline: float,
) -> Outcome:
    worker = _worker(options)
    worker.witnesses.active |= active
    from ..strategies.seeded import seeded_program

    pipeline = options.pipelines[index % len(options.pipelines)]
    program = seeded_program(seed, index, worker.selection(pipeline))
    if program is None:
        return Outcome(counted=["invalid"], reasons=[("invalid", "the draw was rejected")])
    return worker.examine(worker.steer(program), pipeline, bugs, written, deadline)
