"""A worker inside a pytest process."""

import itertools
import math
import time
import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis.strategies import SearchStrategy

from ...strategies.constructs.registry import features
from ...strategies.generate.seeded import generated_from
from ...strategies.ir.program import Program
from ...strategies.sources.mix import Mix
from ...strategies.tracing.validate import trace
from ..campaign.options import Launchers, Options
from ..campaign.worker import Worker
from ..errors import CannotRun
from ..report.console import finding_block
from ..run.compiler_settings import beyond
from ..run.pipelines import Pipeline
from ..run.proof import prove
from ..store import tally
from ..store.folder import locked
from ..store.summary import Budget, Outcome
from ..triage.bug import Bug

# A strategy that is filtered rejects many draws.
_DRAWS_PER_PROGRAM = 20
_LOCK_SECONDS = 60
# Without a budget. The live properties get more, since most of their programs are short.
_EXAMPLES, _LIVE_EXAMPLES = 24, 60


class LiveSession:
    def __init__(self, options: Options, out: Path, seed: int, budget: Budget) -> None:
        self.pipelines, self._out, self._seed, self._budget = options.pipelines, out, seed, budget
        self._launchers = Launchers(options)
        self._launchers.ready()
        self._worker = Worker(options, self._launchers)
        # Of the programs since the last report of a test. The whole run is judged by their sum.
        self.tallies: tally.Tallies = {}
        self._has_checked = False
        # What each checked one of them exercised: names, and lines by their file.
        self.exercised: list[tuple[list[str], dict[str, list[int]]]] = []
        self._worker.aiming.take(self._launchers.locate())
        for pipeline in dict.fromkeys(self.pipelines):
            proof = prove(self._worker.triage_checker, options.top(pipeline))
            if proof.gap:
                self.close()
                raise CannotRun(options.target.explain_gap(pipeline, proof.gap))
            tally.of_pipeline(self.tallies, pipeline)["proven"] = int(proof.holds)
        self._bugs: dict[str, Bug] = {}
        # Descriptions of those that the current test has met.
        self.findings: list[str] = []
        # A known bug is in the known-findings file already, with its reproducer.
        self._known = {entry.bug.signature for entry in self._worker.known_bugs.entries.values()}
        for known in (known for known in options.relevant_known if not known.shipped):
            self._worker.standing_of(known)

    def check(self, programs: Program | SearchStrategy[Program]) -> None:
        __tracebackhide__ = True
        if isinstance(programs, Program):
            for pipeline in dict.fromkeys(self.pipelines):
                self._examine(programs, pipeline)
            return
        if not isinstance(programs, SearchStrategy):
            raise TypeError(f"gradsift_check takes a Program or a strategy of them, not {type(programs).__name__}")

        def examine(index: int, _: float) -> Outcome | None:
            program = self._drawn(programs, index)
            return program and self._examine(program, self.pipelines[index % len(self.pipelines)])

        outcomes = self._search(examine, range(self._budget.examples or _EXAMPLES))
        if not any(tally.is_proof(outcome.tallied) for outcome in outcomes):
            reasons = sorted({reason for outcome in outcomes for _, reason in outcome.reasons})
            why = "; ".join(reasons) or "each program hit a known bug, was not compiled or had no gradient"
            pytest.fail(f"gradsift checked nothing: {why if outcomes else 'no program was generated'}", pytrace=False)

    def check_shard(self, shard: int, shards: int) -> None:
        """One part of the budget, on the programs that the options select."""
        pipeline = self.pipelines[shard % len(self.pipelines)]
        indices = range(shard, max(shards, self._budget.examples or _LIVE_EXAMPLES), shards)
        worker = self._worker
        mix = Mix(self._seed, worker.selection(pipeline), worker.options.reproducers)

        def examine(index: int, deadline: float) -> Outcome | None:
            if not worker.options.request:
                program = mix.at(index).program
                return program and self._examine(program, pipeline)
            outcome = worker.check_aimed(self._seed, index, pipeline, list(self._bugs.values()), self._known, deadline)
            return self._record(worker.minimize_all(outcome, self._known), pipeline)

        self._search(examine, indices, self._has_checked)

    def _drawn(self, strategy: SearchStrategy[Program], index: int) -> Program | None:
        places = [index, *(f"{index}.{again}" for again in range(1, _DRAWS_PER_PROGRAM))]
        return next(filter(None, (generated_from(strategy, self._seed, place) for place in places)), None)

    def _search(
        self, examine: Callable[[int, float], Outcome | None], indices: range, has_checked: bool = False
    ) -> list[Outcome]:
        """While nothing is checked, it goes a little past the budget: a few programs may all be set aside by chance."""
        deadline = time.time() + (self._budget.seconds or math.inf)
        outcomes: list[Outcome] = []
        for tried, index in enumerate(itertools.count(indices.start, indices.step), 1):
            if outcome := examine(index, deadline):
                outcomes.append(outcome)
                has_checked |= tally.is_proof(outcome.tallied)
            is_spent = tried >= len(indices) or time.time() > deadline
            if is_spent and (has_checked or tried >= tally.LEAST_TRIED):
                break
        if stale := [name for name, standing in self._worker.known_bugs.standings.items() if not standing.active]:
            warnings.warn(f"stale known findings, which do not fail as recorded: {', '.join(stale)}", stacklevel=1)
        return outcomes

    def _examine(self, program: Program, pipeline: Pipeline) -> Outcome:
        if missing := features(program, trace(program)) & {*beyond(pipeline), *self._launchers.lacking}:
            tally.add(self.tallies, pipeline, ["unsupported"])
            return Outcome(reasons=[("unsupported", f"{pipeline} cannot run {min(missing)} here")])
        return self._record(self._worker.examine(program, pipeline, list(self._bugs.values()), self._known), pipeline)

    def _record(self, outcome: Outcome, pipeline: Pipeline) -> Outcome:
        """Fails the test if the program hit a new bug."""
        tally.add(self.tallies, pipeline, outcome.tallied)
        self.exercised += [(outcome.exercised, outcome.lines)] if outcome.exercised else []
        self._has_checked |= tally.is_proof(outcome.tallied)
        self._bugs |= outcome.hits
        self._known |= {signature for signature, bug in outcome.hits.items() if bug.status == "unsettled"}
        unknown = [bug for bug in outcome.hits.values() if bug.status != "known"]
        if not unknown:
            return outcome
        # Every xdist worker writes here, so each reads the folder afresh under the lock.
        with locked(self._out, _LOCK_SECONDS) as folder:
            for files in outcome.write_ups:
                folder.add(files)
            for bug in unknown:
                folder.hit(bug)
            folder.mark_reported([folder.findings[bug.signature].id for bug in unknown])
        findings = [folder.findings[bug.signature] for bug in unknown]
        blocks = [(finding, finding_block(finding, folder.place(finding))) for finding in findings]
        self.findings += [block for _, block in blocks]
        if new := [f"{finding.source}\n{block}" for finding, block in blocks if finding.status == "new"]:
            pytest.fail("\n\n".join(new), pytrace=False)
        return outcome

    def close(self) -> None:
        with closing(self._launchers):
            self._worker.checker.restart()
            self._worker.triage_checker.restart()
