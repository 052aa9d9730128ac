"""Hands out the programs of a sweep in order, and keeps its place in the summary."""

import asyncio
import bisect
from collections import deque

from ..errors import CannotRun
from ..store.summary import Summary
from ..store.sweep import Sweep
from . import tasks
from .options import Options
from .pool import WorkerHandle
from .tasks import Swept

# A size with no more candidates for each pipeline is counted whole, at about a millisecond each.
_COUNTED_UP_TO = 100_000
# The shard's candidates that are looked at in one task.
_BLOCK = 400
_MOST_INDICES = 100_000


class Sweeping:
    def __init__(self, options: Options, summary: Summary, sweep: Sweep) -> None:
        self._summary, self._sweep = summary, sweep
        self._pipelines = options.swept_pipelines(sweep.alone)
        # The indices of valid programs that are still to be handed out, and the end of those that were looked at.
        self._waiting: deque[int] = deque()
        self._surveyed = 0
        self._ends: list[int] = []
        self._surveying = asyncio.Lock()

    async def plan(self, worker: WorkerHandle) -> None:
        sweep, space = self._sweep, self._summary.space
        fingerprint, self._ends, sizes = await worker.call_with_retry(tasks.plan_sweep, self._at(0))
        if sweep.fingerprint not in ("", fingerprint):
            if sweep.begun:
                raise CannotRun(
                    "the sweep to resume had other ops or constructs than this gradsift; leave out --resume"
                )
            sweep.next, sweep.done_in_all_shards, sweep.unfinished = 0, 0, []
        sweep.fingerprint = fingerprint
        for number, size in enumerate(sizes, 1):
            space.setdefault(str(number), size)
        self._waiting.extend(index for index in sweep.unfinished if index < self._ends[-1])
        self._surveyed = sweep.next
        self._note_if_complete()

    def _at(self, index: int) -> Swept:
        pipeline = self._pipelines[index % len(self._pipelines)]
        return Swept(self._pipelines, self._sweep.size, self._sweep.seed, index, pipeline)

    def _size_of(self, index: int) -> str:
        return str(bisect.bisect_right(self._ends, index) + 1)

    @property
    def has_more(self) -> bool:
        return self.has_waiting or self._surveyed < self._ends[-1]

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def is_surveying(self) -> bool:
        return self._surveying.locked()

    def take(self) -> Swept:
        sweep = self._sweep
        if (index := self._waiting.popleft()) not in sweep.unfinished:
            sweep.unfinished.append(index)
            sweep.next, sweep.begun = index + 1, sweep.begun + 1
        return self._at(index)

    async def survey(self, worker: WorkerHandle) -> None:
        """Looks for programs among the next candidates, unless another worker has just found some."""
        async with self._surveying:
            if self.has_more and not self.has_waiting:
                await self._survey(worker)
        if not self.has_waiting:
            self._sweep.next = self._surveyed
            self._note_if_complete()

    async def _survey(self, worker: WorkerHandle) -> None:
        sweep, size = self._sweep, self._size_of(self._surveyed)
        start, end = [0, *self._ends][int(size) - 1 : int(size) + 1]
        counted = self._summary.space[size]
        whole = counted.estimated and end - start <= _COUNTED_UP_TO * len(self._pipelines)
        indices = (
            range(start, end)
            if whole
            else range(self._surveyed, min(end, self._surveyed + min(_BLOCK * sweep.shards, _MOST_INDICES)))
        )
        shard = (sweep.shard - 1, sweep.shards)
        own, count = await worker.call_with_retry(tasks.survey_sweep, self._at(0), indices, shard, whole)
        if whole:
            counted.programs, counted.estimated = count, False
        self._waiting.extend(index for index in own if index >= self._surveyed)
        self._surveyed = indices.stop

    def done(self, swept: Swept, was_run: bool) -> None:
        # After an internal error, `--resume` tries it again. A nightly job would fail for it every night.
        if was_run or not self._sweep.alone:
            self._sweep.unfinished.remove(swept.index)
        self._summary.space[self._size_of(swept.index)].run += was_run
        self._note_if_complete()

    def _note_if_complete(self) -> None:
        sweep = self._sweep
        sweep.complete = not (self.has_more or sweep.unfinished)
        if sweep.complete and sweep.alone and sweep.shards == 1:
            # To run them has counted them.
            for size in (size for size in self._summary.space.values() if size.estimated):
                size.programs, size.estimated = size.run, False

    @property
    def share_done(self) -> float:
        sizes = self._summary.space.values()
        return sum(size.run for size in sizes) * self._sweep.shards / (sum(size.programs for size in sizes) or 1)
