"""One run of `gradsift fuzz`: workers examine programs, and this process alone writes the results."""

import datetime
import itertools
import math
import multiprocessing
import time
import traceback
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import filelock
import pebble
from msgspec.structs import replace

from . import tasks
from .bugs import Bug
from .errors import CannotRun
from .files import write_atomically
from .finding import GONE, Finding
from .folder import Folder, write_json
from .options import Options
from .outcome import Outcome, Summary, count
from .pipelines import PIPELINES, ladder
from .processes import cpu_seconds
from .target import Build

# So many in a row mean that the fault is not in one program.
_MAX_INTERNAL_ERRORS = 10


@dataclass(frozen=True)
class Budget:
    seconds: float = math.inf
    examples: float = math.inf
    failures: float = math.inf


class Listener(Protocol):
    def started(self, build: Build, summary: Summary) -> None: ...

    def progressed(self, summary: Summary, share: float) -> None: ...

    def found(self, finding: Finding, place: Path) -> None: ...

    def finished(self, summary: Summary, folder: Folder) -> None: ...


class Campaign:
    def __init__(self, options: Options, budget: Budget, seed: int, out: Path, listener: Listener) -> None:
        self._options, self._budget, self._seed, self._out, self._listener = options, budget, seed, out, listener
        # The bugs that triage may recognise beside the known ones, by signature.
        self._bugs: dict[str, Bug] = {}
        self._errors: list[str] = []

    def run(self, workers: int) -> Summary:
        workers = int(min(workers, self._budget.examples))
        with self._lock():
            self._folder = Folder(self._out)
            self._pool = pebble.ProcessPool(workers, context=multiprocessing.get_context("spawn"))  # pyright: ignore[reportArgumentType]
            try:
                summary = self._start(workers)
                try:
                    self._search(summary, workers)
                finally:
                    self._save(summary)
                    self._listener.finished(summary, self._folder)
            finally:
                self._pool.stop()
                self._pool.join()
        return summary

    def _lock(self) -> filelock.AcquireReturnProxy:
        try:
            self._out.mkdir(parents=True, exist_ok=True)
            return filelock.FileLock(self._out / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise CannotRun(f"another run is using {self._out}") from None
        except OSError as error:
            raise CannotRun(f"cannot write to {self._out}: {error.strerror}") from error

    def _ask(self, task: Callable[..., Any], *args: Any) -> Future[Any]:
        return self._pool.schedule(task, args=[self._options, *args])

    def _start(self, workers: int) -> Summary:
        options = self._options
        starting = [self._ask(tasks.start) for _ in range(workers)]
        build: Build = starting[0].result()
        summary = Summary(
            run=datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%S.%fZ"),
            torch=build.torch,
            torch_git=build.torch_git,
            seed=self._seed,
            pipelines=options.pipelines,
            device=build.device,
            interpreted=build.interpreted,
            focus=options.selection.focus,
            exclude=options.selection.exclude,
        )
        # A user's own entries are few, and a mistake in one should stop the run before it begins.
        own = [known.entry for known in options.relevant_known if not known.shipped]
        asked = {entry.name: self._ask(tasks.confirm, entry.bug) for entry in own}
        summary.witnessed({name: future.result() for name, future in asked.items()})
        self._recheck_stored(build, {entry.bug.signature for entry in own if summary.active[entry.name]})
        self._listener.started(build, summary)
        return summary

    def _recheck_stored(self, build: Build, accepted: set[str]) -> None:
        """A finding of an earlier run may explain a mismatch only while it still shows."""
        rungs = [rung for name in self._options.pipelines for rung in ladder(PIPELINES[name])]
        stored = [f for f in self._folder.findings.values() if f.status == "new" and f.state != "fixed"]
        for finding in (finding for finding in stored if finding.signature in accepted):
            self._folder.update(replace(finding, status="known"))
        stored = [f for f in stored if f.signature not in accepted and (f.stage == "eager" or f.rung in rungs)]
        for finding, future in [(finding, self._ask(tasks.recheck, finding)) for finding in stored]:
            answer: Bug | str = future.result()
            if isinstance(answer, Bug):
                self._bugs[finding.signature] = answer
            elif (answer, finding.preloads, finding.device) == (GONE, self._options.target.preloads, build.device):
                self._folder.update(replace(finding, state="fixed"))

    def _search(self, summary: Summary, workers: int) -> None:
        budget, start = self._budget, time.monotonic()
        indices = itertools.takewhile(lambda index: index < budget.examples, itertools.count())
        # By each running task, the program's index and the CPU seconds used before it.
        running: dict[Future[Outcome], tuple[int, float]] = {}
        errors_in_a_row = 0
        while len(summary.new) < budget.failures and errors_in_a_row < _MAX_INTERNAL_ERRORS:
            in_time = time.monotonic() - start < budget.seconds
            for index in itertools.islice(indices, workers - len(running) if in_time else 0):
                written = {f.signature for f in self._folder.findings.values() if f.status in ("known", "unsettled")}
                deadline = time.time() + budget.seconds - (time.monotonic() - start)
                bugs = list(self._bugs.values())
                future = self._ask(tasks.examine, self._seed, index, bugs, summary.active, written, deadline)
                running[future] = (index, cpu_seconds())
            if not running:
                return
            for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                index, cpu_before = running.pop(future)
                if isinstance(error := future.exception(), CannotRun):
                    raise error
                errors_in_a_row = errors_in_a_row + 1 if error else 0
                if error:
                    summary.internal_errors += 1
                    self._errors.append(f"program {index}:\n{''.join(traceback.format_exception(error))}")
                else:
                    self._record(summary, future.result(), cpu_before)
            share = max(summary.programs / budget.examples, (time.monotonic() - start) / budget.seconds)
            self._listener.progressed(summary, min(share, 1))

    def _record(self, summary: Summary, outcome: Outcome, cpu_before: float) -> None:
        folder = self._folder
        summary.add(outcome)
        for dossier in outcome.dossiers:
            if folder.add(dossier):
                finding = folder.findings[dossier.finding.signature]
                self._listener.found(finding, folder.place(finding))
                if finding.status == "new":
                    summary.new[finding.id] = round(cpu_before, 1)
        for signature, bug in outcome.hits.items():
            folder.hit(bug)
            count(summary.hits, folder.findings[signature].id)
            if bug.status != "known":
                self._bugs[signature] = replace(folder.findings[signature].bug, symptom=bug.symptom)
        if outcome.dossiers or summary.programs % 20 == 0:
            self._save(summary)

    def _save(self, summary: Summary) -> None:
        summary.cpu_seconds = round(max(summary.cpu_seconds, cpu_seconds()), 1)
        run = self._out / "runs" / summary.run
        write_json(run / "summary.json", summary)
        write_json(self._out / "summary.json", summary)
        if self._errors:
            write_atomically(run / "internal-errors.txt", "\n".join(self._errors).encode())
