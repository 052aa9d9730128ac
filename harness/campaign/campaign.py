"""One run of `gradsift fuzz` or `sweep`: workers examine programs, and this process alone writes the results."""

import asyncio
import contextlib
import math
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from msgspec.structs import replace

from ..aim.sites import Aim
from ..aim.watch import names_to_count
from ..errors import CannotRun
from ..report.run_report import write_reports
from ..run.emulation import by_pipeline
from ..run.pipelines import Pipeline, bisection_order
from ..run.target import Build
from ..store import tally
from ..store.files import write_atomically
from ..store.finding import GONE, Finding
from ..store.folder import Folder, now
from ..store.known_file import Known
from ..store.summary import Budget, Outcome, Summary, count
from ..store.sweep import Sweep
from ..triage.bug import Bug
from . import tasks
from .options import Options
from .pool import Host, LocalHost, WorkerHandle, WorkerLost
from .resume import stored_options
from .sweeping import Sweeping

if TYPE_CHECKING:
    from ..aim.search import Lead

# So many in a row mean that the fault is not in one program.
_MAX_INTERNAL_ERRORS = 10
# A new worker starts with empty caches, on disk and in JAX, so neither grows with the length of a run.
_PROGRAMS_PER_WORKER = 1000


class Listener(Protocol):
    def started(self, build: Build, summary: Summary) -> None: ...

    def progressed(self, summary: Summary, share: float) -> None: ...

    def shrinking(self, pending: Finding) -> None: ...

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
        sweep: Sweep | None = None,
    ) -> None:
        """The caller holds the folder's lock."""
        self._options, self._budget, self._seed, self._folder = options, budget, seed, folder
        self._listener, self._resumed, self._sweep = listener, resumed, sweep
        self._sweeping: Sweeping | None = None
        # The bugs that triage may recognise beside the known ones, by signature.
        self._bugs: dict[str, Bug] = {}
        self._errors_in_a_row = 0
        self._aim, self._leads = Aim(), list["Lead"]()

    def run(self, workers: int, spawn: Callable[[], Host] = LocalHost) -> Summary:
        # If this run cannot start, a CI job is not to publish the last one's pass.
        (self._folder.path / "junit.xml").unlink(missing_ok=True)
        with contextlib.ExitStack() as stack:
            numbers = range(min(workers, self._budget.examples or workers))
            handles = (WorkerHandle(spawn, self._options, number) for number in numbers)
            self._workers = [stack.enter_context(contextlib.closing(handle)) for handle in handles]
            return asyncio.run(self._run())

    async def _run(self) -> Summary:
        build, *_ = await asyncio.gather(*(worker.call_with_retry(tasks.start) for worker in self._workers))
        summary = self._summary = self._begin(build)
        await self._take_aim(build)
        summary.budget, summary.known, summary.finished = self._budget, self._options.known_file, False
        summary.sweep = self._sweep
        summary.ran_on = by_pipeline(build, self._options.pipelines)
        self._cpu_before, self._seconds_before = summary.cpu_seconds, summary.search_seconds
        self._search_start: float | None = None
        summary.shortfalls = []
        await self._share(dict.fromkeys(self._options.pipelines), self._prove)
        if summary.shortfalls:
            # Or the folder would go on showing the run before.
            self._save()
            write_reports(self._folder)
            raise CannotRun("; ".join(summary.shortfalls))
        # A user's own entries are few, and a mistake in one should stop the run before it begins.
        own = [known for known in self._options.relevant_known if not known.shipped]
        await self._share(own, self._confirm)
        if self._sweep:
            self._sweeping = Sweeping(self._options, summary, self._sweep)
            await self._sweeping.plan(self._workers[0])
        self._save()
        try:
            self._listener.started(build, summary)
            accepted = (known.entry for known in own if known.entry.name in summary.active_known)
            await self._recheck_stored({entry.bug.signature for entry in accepted})
            earlier = set(self._folder.findings)
            with contextlib.suppress(_Enough):
                await self._search()
            # Only an early stop leaves any, and their programs count as unfinished.
            self._folder.discard({finding.signature for finding in self._folder.having("pending")} - earlier)
            summary.finished = self._errors_in_a_row < _MAX_INTERNAL_ERRORS
        finally:
            summary.shortfalls = list(tally.shortfalls(summary.by_pipeline, bool(summary.focus or summary.cover)))
            self._save()
            write_reports(self._folder)
            self._listener.finished(summary, self._folder)
        return summary

    def _begin(self, build: Build) -> Summary:
        if (resumed := self._resumed) is None:
            return Summary.beginning(build, seed=self._seed, **stored_options(self._options))
        if (resumed.torch_git, resumed.device) != (build.torch_git, build.device):
            tested = f"torch {resumed.torch} on {resumed.device}"
            raise CannotRun(f"the run to resume tested {tested}, not {build.describe()}")
        # The known-findings file may have been edited since.
        return replace(resumed, active_known=[], stale=[], cures={})

    async def _take_aim(self, build: Build) -> None:
        options, summary = self._options, self._summary
        if options.request:
            self._aim = await self._workers[0].call_with_retry(tasks.locate)
        ran = {file: lines.ran for file, lines in summary.covered.items()}
        covered = {file: lines.having_run(ran.get(file, ())) for file, lines in self._aim.covered.items()}
        if self._resumed and covered != summary.covered:
            raise CannotRun("the lines to cover have changed since the run to resume; leave out --resume")
        names = names_to_count(options.selection.focus, options.request, options.target.backend, build)
        summary.covered, summary.exercised = covered, dict.fromkeys(names, 0) | summary.exercised

    async def _share(self, items: Iterable[Any], handle: Callable[[WorkerHandle, Any], Awaitable[None]]) -> None:
        """Each worker takes the next item when it is free."""
        queue = iter(items)

        async def work(worker: WorkerHandle) -> None:
            for item in queue:
                await handle(worker, item)

        await self._on_every_worker(work)

    async def _on_every_worker(self, work: Callable[[WorkerHandle], Coroutine[Any, Any, None]]) -> None:
        """The first error stops them all."""
        running = [asyncio.create_task(work(worker)) for worker in self._workers]
        try:
            await asyncio.gather(*running)
        finally:
            for task in running:
                task.cancel()

    async def _prove(self, worker: WorkerHandle, pipeline: Pipeline) -> None:
        proof = await worker.call_with_retry(tasks.prove, pipeline)
        tally.of_pipeline(self._summary.by_pipeline, pipeline)["proven"] = int(proof.holds)
        if proof.gap:
            self._summary.shortfalls.append(self._options.target.explain_gap(pipeline, proof.gap))

    async def _confirm(self, worker: WorkerHandle, known: Known) -> None:
        self._summary.note_standings({known.entry.name: await worker.call_with_retry(tasks.standing_of, known)})

    async def _recheck_stored(self, accepted: set[str]) -> None:
        """A finding of an earlier run may explain a mismatch only while it still shows."""
        folder, summary = self._folder, self._summary
        pipelines = set(self._options.pipelines)
        if "triton" in pipelines:
            # An earlier release stored what it found there as of this pipeline.
            pipelines.add("triton_cpu")
        configs = [config for name in pipelines for config in bisection_order(self._options.top(name))]
        for finding in (finding for finding in folder.having("new") if finding.signature in accepted):
            folder.update(replace(finding, status="known"))

        async def recheck(worker: WorkerHandle, finding: Finding) -> None:
            answer: Bug | str = await worker.call_with_retry(tasks.recheck, finding)
            if isinstance(answer, Bug):
                self._bugs[finding.signature] = answer
                if finding.state == "fixed":
                    finding = replace(finding, state="regressed", reported=False)
                folder.update(replace(finding, last_seen=now()))
                self._announce_if_unreported(finding, self._cpu_seconds())
                if finding.id not in (*summary.new, *summary.still_failing):
                    summary.still_failing.append(finding.id)
            elif finding.state == "fixed":
                return
            elif answer == GONE and self._is_alike(finding):
                folder.update(replace(finding, state="fixed"))
                summary.fixed.append(finding.id)
            else:
                unlike = "gone, but it was found with other preloads or on another device"
                summary.not_replayed[finding.id] = unlike if answer == GONE else answer

        summary.not_replayed = {}
        await self._share([f for f in folder.having("new") if f.stage == "eager" or f.config in configs], recheck)
        # What a resumed run has found may have been accepted or fixed since.
        still_new = {finding.id for finding in folder.having("new") if finding.state != "fixed"}
        summary.new = {key: seconds for key, seconds in summary.new.items() if key in still_new}
        summary.found_by = {key: source for key, source in summary.found_by.items() if key in summary.new}

    @property
    def _seconds_left(self) -> float:
        if self._search_start is not None:
            self._summary.search_seconds = round(self._seconds_before + time.monotonic() - self._search_start, 1)
        return (self._budget.seconds or math.inf) - self._summary.search_seconds

    @property
    def _is_within_budget(self) -> bool:
        return self._seconds_left > 0 and self._summary.begun < (self._budget.examples or math.inf)

    async def _work_within_budget(self, worker: WorkerHandle) -> None:
        while self._is_within_budget and await self._examine_next(worker):
            pass

    async def _examine_next(self, worker: WorkerHandle) -> bool:
        """False if there is no further program."""
        sweep, sweeping = self._sweep, self._sweeping
        if sweep and sweeping and sweep.alone:
            if not sweeping.has_more:
                return False
            # A survey takes time, so the budget is looked at again after it.
            await (self._examine_swept(worker, sweeping) if sweeping.has_waiting else sweeping.survey(worker))
        elif sweep and sweeping and sweeping.has_waiting and sweep.begun < self._summary.generated:
            await self._examine_swept(worker, sweeping)
        else:
            await self._generate(worker, self._next_index())
            # With a narrow focus few surveys find a program, so generation never waits for one.
            if sweeping and not (sweeping.has_waiting or sweeping.is_surveying) and self._is_within_budget:
                await sweeping.survey(worker)
        return True

    async def _examine_swept(self, worker: WorkerHandle, sweeping: Sweeping) -> None:
        swept = sweeping.take()
        outcome = await self._examine_counted(worker, swept, f"program {swept.index} of the sweep", swept.pipeline)
        sweeping.done(swept, was_run=outcome is not None)
        self._after_program()

    def _next_index(self) -> int:
        summary = self._summary
        summary.unfinished.append(summary.generated)
        summary.generated += 1
        return summary.unfinished[-1]

    async def _search(self) -> None:
        self._stop_if_enough()
        summary, self._search_start = self._summary, time.monotonic()
        ticking = asyncio.create_task(self._tick())
        try:
            await self._share(list(summary.unfinished), self._generate)
            await self._share(filter(self._is_alike, self._folder.having("pending")), self._settle)
            await self._on_every_worker(self._work_within_budget)
            # In a very small run every program may be set aside by chance, which is no reason to pass or to fail.
            for _ in range(2 * tally.LEAST_TRIED):
                if not (summary.checked_unmodified or summary.new) and summary.begun < tally.LEAST_TRIED:
                    await self._examine_next(self._workers[0])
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
        counted = self._summary.programs / (budget.examples or math.inf)
        swept = self._sweeping.share_done if self._sweeping and self._sweep and self._sweep.alone else 0
        self._listener.progressed(self._summary, min(1, max(timed, counted, swept)))

    def _stop_if_enough(self) -> None:
        found_enough = len(self._summary.new) >= (self._budget.failures or math.inf)
        if found_enough or self._errors_in_a_row >= _MAX_INTERNAL_ERRORS:
            raise _Enough

    async def _settle(self, worker: WorkerHandle, finding: Finding) -> None:
        """An earlier run was stopped while it shrank this."""
        await self._examine(worker, finding, f"finding {finding.id}", {finding.signature})
        self._save()
        self._stop_if_enough()

    async def _generate(self, worker: WorkerHandle, index: int) -> None:
        await self._examine_counted(worker, (self._seed, index), f"program {index}", self._options.pipeline_of(index))
        self._summary.unfinished.remove(index)
        self._after_program()

    async def _examine_counted(
        self, worker: WorkerHandle, source: object, name: str, pipeline: Pipeline
    ) -> Outcome | None:
        if worker.programs >= _PROGRAMS_PER_WORKER:
            worker.renew()
        before, spent = worker.cpu_seconds, self._summary.source_seconds
        if outcome := await self._examine(worker, source, name, set()):
            self._summary.add(outcome, pipeline)
            self._leads += outcome.leads
            if outcome.source:
                spent[outcome.source] = round(spent.get(outcome.source, 0) + worker.cpu_seconds - before, 2)
        return outcome

    def _after_program(self) -> None:
        self._save()
        self._report_progress()
        self._stop_if_enough()

    async def _examine(self, worker: WorkerHandle, source: object, name: str, pending: set[str]) -> Outcome | None:
        """Checks a program, and minimizes each unexplained mismatch once it is stored. None after an internal error."""
        cpu_before, worker.programs = self._cpu_seconds(), worker.programs + 1
        outcome = Outcome()
        try:
            outcome = await self._call(worker, tasks.check, source)
            while outcome.pending:
                # First, so that a resumed run knows which program the finding came from.
                self._save()
                self._folder.add(outcome.pending)
                pending.add(outcome.pending.finding.signature)
                self._listener.shrinking(outcome.pending.finding)
                # Any worker would do, but this one has compiled the program already.
                outcome = await self._call(worker, tasks.minimize, outcome)
        except CannotRun:
            raise
        except Exception as error:
            # What was finished before the error stands.
            self._record(outcome, cpu_before)
            # Left among the findings, they would bring the error back in every later run.
            self._folder.discard(pending, self._folder.run_place(self._summary) / "internal-errors")
            self._log(name, error)
            return None
        self._errors_in_a_row = 0
        self._record(outcome, cpu_before)
        self._folder.discard(pending)
        return outcome

    async def _call(self, worker: WorkerHandle, task: Callable[..., Outcome], argument: object) -> Outcome:
        written = {finding.signature for finding in self._folder.having("known", "unsettled")}
        bugs, standings = list(self._bugs.values()), self._summary.standings
        context = tasks.Context(bugs, written, standings, self._seconds_left, self._aim, self._leads)
        try:
            return await worker.call(task, context, argument)
        except WorkerLost:
            self._summary.lost_workers += 1
            return await worker.call(task, context._replace(seconds_left=self._seconds_left), argument)

    def _log(self, name: str, error: Exception) -> None:
        self._errors_in_a_row += 1
        self._summary.internal_errors += 1
        self._append("internal-errors.txt", f"{name}:\n{''.join(traceback.format_exception(error))}")

    def _append(self, file: str, text: str) -> None:
        log = self._folder.run_place(self._summary) / file
        write_atomically(log, (log.read_bytes() if log.exists() else b"") + f"{text}\n".encode(errors="replace"))

    def _record(self, outcome: Outcome, cpu_before: float) -> None:
        folder, announced = self._folder, set(self._summary.new)
        for masked in outcome.masked:
            self._append("masked.txt", masked)
        for files in outcome.write_ups:
            if folder.add(files):
                self._announce(folder.findings[files.finding.signature], cpu_before)
        for signature, bug in outcome.hits.items():
            folder.hit(bug)
            self._announce_if_unreported(folder.findings[signature], cpu_before)
            count(self._summary.hits, folder.findings[signature].id)
            if bug.status != "known":
                self._bugs[signature] = replace(folder.findings[signature].bug, symptom=bug.symptom)
        if outcome.source:
            self._summary.found_by |= {key: outcome.source for key in self._summary.new if key not in announced}

    def _announce_if_unreported(self, finding: Finding, cpu_before: float) -> None:
        """The run that stored it may have been stopped before it could fail."""
        if finding.status == "new" and not finding.reported and finding.id not in self._summary.new:
            self._announce(finding, cpu_before)

    def _announce(self, finding: Finding, cpu_before: float) -> None:
        if finding.status == "new":
            self._summary.new[finding.id] = round(cpu_before, 1)
            # Its stored program may pass while another shows the bug.
            self._summary.fixed = [other for other in self._summary.fixed if other != finding.id]
        self._listener.found(finding, self._folder.place(finding))

    def _cpu_seconds(self) -> float:
        return self._cpu_before + time.process_time() + sum(worker.cpu_seconds for worker in self._workers)

    def _save(self) -> None:
        self._summary.cpu_seconds = round(self._cpu_seconds(), 1)
        self._folder.save(self._summary)
