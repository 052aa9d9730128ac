"""A worker inside a pytest process."""

import contextlib
from pathlib import Path

import filelock

from ..strategies.draw import draw_program
from ..strategies.program import Program
from ..strategies.seeded import MAX_STEPS
from .bugs import Bug
from .console import finding_block
from .finding import Pipeline
from .folder import Folder
from .options import Launchers, Options
from .outcome import Outcome
from .worker import Worker


class LiveSession:
    def __init__(self, options: Options, out: Path) -> None:
        self.pipelines = options.pipelines
        self._out = out
        self._launchers = Launchers(options)
        self._launchers.ready()
        self._worker = Worker(options, self._launchers)
        self.programs = {name: draw_program(MAX_STEPS, self._worker.selection(name)) for name in self.pipelines}
        self._bugs: dict[str, Bug] = {}
        # A known bug is in the known-findings file already, with its witness.
        self._known = {bug.signature for bug in self._worker.witnesses.bugs}
        for known in (known for known in options.relevant_known if not known.shipped):
            self._worker.witnesses.confirm(known.entry.bug)

    @property
    def stale(self) -> list[str]:
        return [name for name, active in self._worker.witnesses.active.items() if not active]

    def examine(self, program: Program, pipeline: Pipeline) -> tuple[Outcome, list[str]]:
        """Also returns a description of each new bug that the program hits."""
        bugs = list(self._bugs.values())
        outcome = self._worker.examine(self._worker.steer(program), pipeline, bugs, self._known)
        self._bugs |= outcome.hits
        self._known |= {signature for signature, bug in outcome.hits.items() if bug.status == "unsettled"}
        unknown = [bug for bug in outcome.hits.values() if bug.status != "known"]
        if not unknown:
            return outcome, []
        self._out.mkdir(parents=True, exist_ok=True)
        # Every xdist worker writes here, so each reads the folder afresh under the lock.
        with filelock.FileLock(self._out / ".lock"):
            folder = Folder(self._out)
            for dossier in outcome.dossiers:
                folder.add(dossier)
            for bug in unknown:
                folder.hit(bug)
        findings = [folder.findings[bug.signature] for bug in unknown if bug.status == "new"]
        return outcome, [f"{finding.source}\n{finding_block(finding, folder.place(finding))}" for finding in findings]

    def close(self) -> None:
        with contextlib.closing(self._launchers):
            self._worker.checker.restart()
            self._worker.bench.restart()
