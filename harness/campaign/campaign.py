"""One run of `gradsift fuzz`: workers examine programs, and this process alone writes the results."""

import asyncio
import contextlib
import math
import time
import traceback
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

from msgspec.structs import replace

from ..errors import CannotRun
from ..report.run_report import write_reports
from ..run.emulation import by_pipeline
from ..run.pipelines import bisection_order
from ..run.target import Build
from ..store.files import write_atomically
from ..store.finding import GONE, Finding, FindingFiles
from ..store.folder import Folder, now
from ..store.summary import Budget, Outcome, Summary, count
from ..triage.bug import Bug
from . import tasks
from .options import Options
from .pool import Host, LocalHost, Seat, WorkerLost

# So many in a row mean that the fault is not in one program.
_MAX_INTERNAL_ERRORS = 10
# A new worker starts with empty caches, on disk and in JAX, so neither grows with the length of a run.
_PROGRAMS_PER_WORKER = 400


class Listener(Protocol):
    def started(self, build: Build, summary: Summary) -> None: ...

    def progressed(self, summary: Summary, share: float) -> None: ...

    def found(self, finding: Finding, place: Path) -> None: ...

    def finished(self, summary: Summary, folder: Folder) -> None: ...


class _Enough(Exception):
    pass


class Campaign:
    def __init__(
        self,
        options: Options,
        budget: Budget,
        seed: int,
        folder: Folder,
        listener: Listener,
        resumed: Summary | None = None,
    ) -> None:
        """The caller holds the folder's lock."""
        self._options, self._budget, self._seed, self._folder = options, budget, seed, folder
        self._listener, self._resumed = listener, resumed
        # The bugs that triage may recognise beside the known ones, by signature.
        self._bugs: dict[str, Bug] = {}
        self._errors_in_a_row = 0
        # The signatures of the pending findings that a worker is busy with.
        self._in_hand: set[str] = set()

    def run(self, workers: int, hire: Callable[[], Host] = LocalHost) -> Summary:
        with contextlib.ExitStack() as stack:
            numbers = range(min(workers, self._budget.examples or workers))
            self._seats = [stack.enter_context(contextlib.closing(Seat(hire, self._options, n))) for n in numbers]
            return asyncio.run(self._run())

    async def _run(self) -> Summary:
        build, *_ = await asyncio.gather(*(seat.insist(tasks.start) for seat in self._seats))
        summary = self._summary = self._begin(build)
        self._cpu_before, self._seconds_before = summary.cpu_seconds, summary.search_seconds
        self._search_start: float | None = None
        # A user's own entries are few, and a mistake in one should stop the run before it begins.
        own = [known.entry for known in self._options.relevant_known if not known.shipped]
        await self._share(own, self._witness)
        self._save()
        self._listener.started(build, summary)
        try:
            await self._recheck_stored({entry.bug.signature for entry in own if summary.active[entry.name]})
            earlier = set(self._folder.findings)
            with contextlib.suppress(_Enough):
                await self._search()
            # Only an early stop leaves any, and their programs count as unfinished.
            self._folder.discard(self._in_hand - earlier)
            summary.finished = self._errors_in_a_row < _MAX_INTERNAL_ERRORS
        finally:
            self._save()
            write_reports(self._folder)
            self._listener.finished(summary, self._folder)
        return summary

    def _begin(self, build: Build) -> Summary:
        if (resumed := self._resumed) is None:
            return Summary.beginning(self._options, build, self._seed, self._budget)
        if (resumed.torch_git, resumed.device) != (build.torch_git, build.device):
            raise CannotRun(
                f"the run to resume tested torch {resumed.torch} on {resumed.device}, not {build.describe()}"
            )
        # The run may have died between storing a finding and its summary.
        for finding in self._folder.findings.values():
            if finding.status == "new" and finding.first_seen >= resumed.started:
                resumed.new.setdefault(finding.id, resumed.cpu_seconds)
        resumed.budget, resumed.known, resumed.finished = self._budget, self._options.known_file, False
        resumed.ran_on = by_pipeline(build, self._options.pipelines)
        return resumed

    async def _share(self, items: Iterable[Any], handle: Callable[[Seat, Any], Awaitable[None]]) -> None:
        """Each seat takes the next item when it is free. The first error stops them all."""
        queue = iter(items)

        async def work(seat: Seat) -> None:
            for item in queue:
                await handle(seat, item)

        running = [asyncio.create_task(work(seat)) for seat in self._seats]
        try:
            await asyncio.gather(*running)
        finally:
            for task in running:
                task.cancel()

    async def _witness(self, seat: Seat, entry: Any) -> None:
        self._summary.witnessed({entry.name: await seat.insist(tasks.confirm, entry.bug)})

    async def _recheck_stored(self, accepted: set[str]) -> None:
        """A finding of an earlier run may explain a mismatch only while it still shows."""
        folder, summary = self._folder, self._summary
        pipelines = set(self._options.pipelines)
        if "triton" in pipelines:
            # An earlier release stored what it found there as of this pipeline.
            pipelines.add("triton_cpu")
        configs = [config for name in pipelines for config in bisection_order(self._options.top(name))]
        stored = [finding for finding in folder.findings.values() if finding.status == "new"]
        for finding in (finding for finding in stored if finding.signature in accepted):
            folder.update(replace(finding, status="known"))

        async def recheck(seat: Seat, finding: Finding) -> None:
            answer: Bug | str = await seat.insist(tasks.recheck, finding)
            if isinstance(answer, Bug):
                self._bugs[finding.signature] = answer
                if finding.state == "fixed":
                    finding = replace(finding, state="regressed")
                    self._announce(finding, self._cpu_seconds())
                elif finding.id not in (*summary.new, *summary.still_failing):
                    summary.still_failing.append(finding.id)
                folder.update(replace(finding, last_seen=now()))
            elif answer == GONE and self._is_alike(finding) and finding.state != "fixed":
                folder.update(replace(finding, state="fixed"))
                summary.fixed.append(finding.id)

        stored = [f for f in stored if f.signature not in accepted and (f.stage == "eager" or f.config in configs)]
        await self._share(stored, recheck)

    @property
    def _seconds_left(self) -> float:
        if self._search_start is not None:
            self._summary.search_seconds = round(self._seconds_before + time.monotonic() - self._search_start, 1)
        return (self._budget.seconds or math.inf) - self._summary.search_seconds

    def _fresh_indices(self) -> Iterable[int]:
        summary = self._summary
        while self._seconds_left > 0 and summary.drawn < (self._budget.examples or math.inf):
            summary.unfinished.append(summary.drawn)
            summary.drawn += 1
            yield summary.unfinished[-1]

    async def _search(self) -> None:
        self._stop_if_enough()
        self._search_start = time.monotonic()
        ticking = asyncio.create_task(self._tick())
        try:
            await self._share(list(self._summary.unfinished), self._draw)
            findings = self._folder.findings.values()
            await self._share([f for f in findings if f.status == "pending" and self._is_alike(f)], self._settle)
            await self._share(self._fresh_indices(), self._draw)
        finally:
            ticking.cancel()

    def _is_alike(self, finding: Finding) -> bool:
        """Whether this run is set up as the one that found it."""
        target = self._options.target
        same = (finding.preloads, finding.device) == (target.preloads, self._summary.device)
        on_top = finding.backend == target.backend and finding.pipeline in self._options.pipelines
        return same and (on_top or finding.status != "pending")

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._report_progress()

    def _report_progress(self) -> None:
        budget = self._budget
        timed = 1 - self._seconds_left / budget.seconds if budget.seconds else 0
        self._listener.progressed(
            self._summary, min(1, max(timed, self._summary.programs / (budget.examples or math.inf)))
        )

    def _stop_if_enough(self) -> None:
        if len(self._summary.new) >= (self._budget.failures or math.inf):
            raise _Enough
        if self._errors_in_a_row >= _MAX_INTERNAL_ERRORS:
            raise _Enough

    async def _settle(self, seat: Seat, finding: Finding) -> None:
        """An earlier run was stopped while it shrank this."""
        await self._examine(seat, (finding.program, finding.pipeline), f"finding {finding.id}", {finding.signature})
        self._save()
        self._stop_if_enough()

    async def _draw(self, seat: Seat, index: int) -> None:
        if seat.programs >= _PROGRAMS_PER_WORKER:
            seat.renew()
        if outcome := await self._examine(seat, (self._seed, index), f"program {index}", set()):
            self._summary.add(outcome)
        self._summary.unfinished.remove(index)
        self._save()
        self._report_progress()
        self._stop_if_enough()

    async def _examine(self, seat: Seat, subject: object, name: str, pending: set[str]) -> Outcome | None:
        """None after an internal error."""
        cpu_before = self._cpu_seconds()
        try:
            try:
                outcome = await self._follow(seat, subject, pending)
            except WorkerLost:
                self._summary.lost_workers += 1
                outcome = await self._follow(seat, subject, pending)
        except CannotRun:
            raise
        except Exception as error:
            # Left among the findings, they would bring the error back in every later run.
            self._folder.discard(pending, self._folder.run_place(self._summary) / "internal-errors")
            self._log(name, error)
            return None
        self._errors_in_a_row = 0
        self._record(outcome, cpu_before)
        self._folder.discard(pending)
        self._in_hand -= pending
        return outcome

    async def _follow(self, seat: Seat, subject: object, pending: set[str]) -> Outcome:
        findings = self._folder.findings.values()
        written = {finding.signature for finding in findings if finding.status in ("known", "unsettled")}
        bugs, seat.programs = list(self._bugs.values()), seat.programs + 1
        step = await seat.ask(tasks.examine, subject, bugs, self._summary.active, written, self._seconds_left)
        while isinstance(step, FindingFiles):
            # First, so that a resumed run knows which program the finding came from.
            self._save()
            self._folder.add(step)
            for signatures in (pending, self._in_hand):
                signatures.add(step.finding.signature)
            step = await seat.ask(tasks.carry_on)
        return step

    def _log(self, name: str, error: Exception) -> None:
        self._errors_in_a_row += 1
        self._summary.internal_errors += 1
        log = self._folder.run_place(self._summary) / "internal-errors.txt"
        earlier = log.read_bytes() if log.exists() else b""
        write_atomically(log, earlier + f"{name}:\n{''.join(traceback.format_exception(error))}\n".encode())

    def _record(self, outcome: Outcome, cpu_before: float) -> None:
        folder = self._folder
        for dossier in outcome.dossiers:
            if folder.add(dossier):
                self._announce(folder.findings[dossier.finding.signature], cpu_before)
        for signature, bug in outcome.hits.items():
            folder.hit(bug)
            count(self._summary.hits, folder.findings[signature].id)
            if bug.status != "known":
                self._bugs[signature] = replace(folder.findings[signature].bug, symptom=bug.symptom)

    def _announce(self, finding: Finding, cpu_before: float) -> None:
        if finding.status == "new":
            self._summary.new[finding.id] = round(cpu_before, 1)
            # Its stored program may pass while another shows the bug.
            self._summary.fixed = [other for other in self._summary.fixed if other != finding.id]
        self._listener.found(finding, self._folder.place(finding))

    def _cpu_seconds(self) -> float:
        return self._cpu_before + time.process_time() + sum(seat.cpu_seconds for seat in self._seats)

    def _save(self) -> None:
        self._summary.cpu_seconds = round(self._cpu_seconds(), 1)
        self._folder.save(self._summary)
