"""What a campaign asks of the worker in another process."""

from __future__ import annotations

import contextlib
import functools
import itertools
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil
from msgspec.structs import replace

from ..aim.sites import Aim
from ..run.processes import ONE_THREAD, cpu_seconds
from ..run.target import Build
from ..store.finding import Finding
from ..store.known_file import Known
from ..store.summary import Outcome
from ..store.sweep import Size
from ..triage.bug import Bug
from ..triage.known import Standing
from .options import Launchers, Options, reading_tables

if TYPE_CHECKING:
    from ...strategies.sweep.order import Order
    from ..aim.search import Lead
    from ..run.pipelines import Pipeline
    from ..run.proof import Proof
    from .worker import Worker

_workers: list[Worker] = []
# The candidates from which the number of programs of a size is estimated.
_SAMPLE = 1000


@dataclass(frozen=True)
class Swept:
    """A program of a sweep."""

    pipelines: tuple[Pipeline, ...]
    size: int
    seed: int
    index: int
    pipeline: Pipeline


class Context(NamedTuple):
    """What the campaign has learnt so far, and how long it will go on."""

    bugs: list[Bug]
    written: set[str]
    standings: dict[str, Standing]
    seconds_left: float
    aim: Aim = Aim()
    leads: Sequence[Lead] = ()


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


def locate(options: Options) -> Aim:
    return _worker(options).launchers.locate()


def standing_of(options: Options, known: Known) -> Standing:
    return _worker(options).standing_of(known)


def recheck(options: Options, finding: Finding) -> Bug | str:
    return _worker(options).recheck(finding)


@functools.lru_cache(maxsize=1)
def _order(worker: Worker, pipelines: tuple[Pipeline, ...], size: int, seed: int) -> Order:
    from ...strategies.sweep.order import Order
    from ...strategies.sweep.space import space_of

    return Order([space_of(worker.selection(pipeline)) for pipeline in pipelines], size, seed)


def _order_of(options: Options, swept: Swept) -> Order:
    return _order(_worker(options), swept.pipelines, swept.size, swept.seed)


def plan_sweep(options: Options, swept: Swept) -> tuple[str, list[int], list[Size]]:
    """Its fingerprint, and by size where its indices end and how many programs it has."""
    order, sizes = _order_of(options, swept), []
    for start, end in itertools.pairwise([0, *order.ends]):
        sample = range(start, end)[:_SAMPLE]
        valid = sum(order.program(index) is not None for index in sample)
        sizes.append(Size(valid * (end - start) // (len(sample) or 1), estimated=end > sample.stop))
    return order.fingerprint, order.ends, sizes


def survey_sweep(
    options: Options, swept: Swept, indices: range, shard: tuple[int, int], counts: bool
) -> tuple[list[int], int]:
    """The indices that are programs of the shard, and if it `counts` how many are programs of any."""
    order, (own, shards) = _order_of(options, swept), shard
    valid = [index for index in indices if (counts or order.shard_of(index, shards) == own) and order.program(index)]
    return [index for index in valid if order.shard_of(index, shards) == own], len(valid)


@reading_tables()
def check(options: Options, context: Context, source: tuple[int, int] | Swept | Finding) -> Outcome:
    """The program of a seed and an index, or of a sweep, or of a pending finding."""
    worker, deadline = _worker(options), time.time() + context.seconds_left
    worker.known_bugs.standings |= context.standings
    worker.aiming.take(context.aim, context.leads)
    if isinstance(source, Finding):
        return worker.check(source.require_program(), source.pipeline, context.bugs, context.written, deadline)
    if isinstance(source, Swept):
        pipeline, name, program = source.pipeline, "sweep", _order_of(options, source).program(source.index)
    elif options.request:
        seed, index = source
        return worker.check_aimed(seed, index, options.pipeline_of(index), context.bugs, context.written, deadline)
    else:
        from ...strategies.sources.mix import Mix

        seed, index = source
        pipeline = options.pipeline_of(index)
        name, program = Mix(seed, worker.selection(pipeline), options.reproducers).at(index)
    if program is None:
        return Outcome.of_rejected_draw()
    return replace(worker.check(program, pipeline, context.bugs, context.written, deadline), source=name)


def minimize(options: Options, context: Context, outcome: Outcome) -> Outcome:
    return _worker(options).minimize(outcome, context.written, time.time() + context.seconds_left)
