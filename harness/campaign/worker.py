"""Checks programs and minimizes their mismatches. The same worker runs in a pool process and in a pytest process."""

import math
import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from ...oracles.judge.verdict import Verdict
from ...strategies.constructs.registry import held_by
from ...strategies.generate.swarm import Selection
from ...strategies.ir.edits import with_flags
from ...strategies.ir.facts import InvalidProgram
from ...strategies.ir.program import Program
from ...strategies.tracing.validate import trace
from ..errors import CannotRun
from ..report.write_up import write_up, write_up_known, write_up_pending
from ..run.checker import Case, Checker
from ..run.compiler_settings import beyond
from ..run.pipelines import BackendConfig, Pipeline
from ..run.processes import cpu_seconds
from ..run.user_ops import load_ops
from ..run.widening import Check, check_widening
from ..store.cache import ActiveCures
from ..store.finding import Finding, FindingFiles
from ..store.known_file import Known
from ..store.summary import Outcome
from ..triage.bug import Bug, unsettled_signature
from ..triage.investigation import Investigation, Result
from ..triage.known import Standing
from ..triage.known_bugs import KnownBugs
from ..triage.minimizing import Masked
from ..triage.runner import Runners
from ..triage.triage import Found, Rerun, Triage, Unexplained
from . import counting
from .aiming import Aiming
from .options import Launchers, Options
from .replay import require_valid, rerun

_WITHOUT = "no_compiled_autograd"


class Worker:
    def __init__(self, options: Options, launchers: Launchers) -> None:
        load_ops(options.target.here(options.target.ops))
        self.options, self.launchers = options, launchers
        noise: dict[bytes, Any] = {}
        # Triage has a process of its own, so that the history of the other holds only generated programs.
        self.checker, self.triage_checker = Checker(launchers.main, noise), Checker(launchers.main, noise)
        self._baseline = launchers.baseline and Checker(launchers.baseline)
        self._cured = Checker(launchers.main, noise)
        self._runners = Runners(self.triage_checker, Checker(launchers.main), self._cured, self._baseline)
        entries = [known.entry for known in options.relevant_known]
        here = [entry for entry in entries if entry.device in (None, launchers.main.build.device)]
        tops: dict[Pipeline, BackendConfig] = {pipeline: options.top(pipeline) for pipeline in options.pipelines}
        main, lacking = launchers.main, launchers.lacking
        set_up = main.build, tops, sorted(lacking)
        # What a preload or a user's backend does can depend on anything at all.
        has_users_code = options.target.preloads or options.target.backend
        proven = None if has_users_code else ActiveCures(set_up, main.build.folders, main.started_at)
        self.known_bugs = KnownBugs(here, self._runners, tops, lacking, proven)
        self._triage = Triage(self._runners, self.known_bugs)
        self.aiming = Aiming(options, self.checker, self.triage_checker)

    def standing_of(self, known: Known) -> Standing:
        """For a user's own entry, which may hold a mistake."""
        try:
            for reproducer in known.entry.reproducers:
                trace(reproducer.program)
        except InvalidProgram as error:
            raise CannotRun(f"{known.origin}: `witness` is not a valid program: {error}") from error
        is_here = known.entry.name in self.known_bugs.entries
        return self.known_bugs.standing(known.entry) if is_here else Standing(active=False)

    def selection(self, pipeline: Pipeline) -> Selection:
        chosen = self.options.selection
        exclude = (*chosen.exclude, *sorted(self.launchers.lacking), *beyond(pipeline))
        # C++ kernels cost seconds to build, and on short lengths have no vectors, tiles or tails.
        favoured = ("tiled",) if pipeline == "cpp" else ()
        for_gpu = self.launchers.main.build.device == "cuda" or self.options.top(pipeline).kernels == "triton"
        tables_of = self.options.target.python
        return replace(chosen, exclude=exclude, favoured=favoured, tables_of=tables_of, for_gpu=for_gpu)

    def recheck(self, finding: Finding) -> Bug | str:
        """The finding's bug as it shows on this torch, or why it does not."""
        try:
            require_valid(finding)
        except CannotRun as error:
            return f"not run: {error}"
        answer = rerun(self.triage_checker, finding)
        return answer if isinstance(answer, str) else replace(finding.bug, symptom=answer.symptom)

    def case_for(self, program: Program, pipeline: Pipeline) -> Case:
        top = self.options.top(pipeline)
        without = _WITHOUT in program.settings.flags
        return Case(program, replace(top, compiled_autograd=False) if without else top)

    def examine(self, program: Program, pipeline: Pipeline, bugs: Sequence[Bug], written: Collection[str]) -> Outcome:
        """`written` holds the signatures of the known and unsettled findings that need no write-up."""
        return self.minimize_all(self.check(program, pipeline, bugs, written, math.inf), written)

    def minimize_all(self, outcome: Outcome, written: Collection[str]) -> Outcome:
        while outcome.pending:
            outcome = self.minimize(outcome, written, math.inf)
        return outcome

    def check_aimed(
        self, seed: int, index: int, pipeline: Pipeline, bugs: Sequence[Bug], written: Collection[str], deadline: float
    ) -> Outcome:
        """As `check` does, a program that the search chooses."""
        choice = self.aiming.choose(seed, index, pipeline, self.selection(pipeline), self.case_for, deadline)
        lead = choice.lead
        outcome = self.check(lead.program, pipeline, bugs, written, deadline) if lead else Outcome.of_rejected_draw()
        self.aiming.learn(pipeline, choice, outcome)
        return outcome

    def check(
        self, program: Program, pipeline: Pipeline, bugs: Sequence[Bug], written: Collection[str], deadline: float
    ) -> Outcome:
        """Stops at the first unexplained mismatch. Past the deadline, a Unix time, it looks for no further bugs."""
        case, start = self.case_for(program, pipeline), cpu_seconds()
        checks = check_widening(self.checker, case)
        verdict = checks[0].verdict
        more = self._with_compiled_autograd(checks[0], pipeline)
        outcome = counting.of_first_check(program, verdict, cpu_seconds() - start)
        outcome.marks = self.aiming.marks_of([*checks, *more])
        for check in more:
            counting.add_further_check(outcome, check.verdict)
        if time.time() < deadline:
            self._note_unsettled(outcome, case, verdict, pipeline, written)
        bugs = [bug for bug in bugs if bug.status != "known"]
        found = self._triage.recognize([*checks, *more], bugs)
        before, outcome = cpu_seconds(), self._note_all(outcome, found, pipeline, written, deadline)
        return replace(outcome, recognizing_seconds=cpu_seconds() - before)

    def _with_compiled_autograd(self, first: Check, pipeline: Pipeline) -> list[Check]:
        """A program that was drawn to run without it, and passes so, is checked with it as well."""
        program, top = first.case.program, self.options.top(pipeline)
        if first.case.config == top or first.verdict.mismatches or not first.verdict.checked:
            return []
        if any(_WITHOUT in construct.needs for construct in held_by(program, trace(program))):
            return []
        case = Case(with_flags(program, set(program.settings.flags) - {_WITHOUT}), top)
        return [Check(case, self.checker.check(case, with_jax=False), self.checker.history[:-1])]

    def minimize(self, outcome: Outcome, written: Collection[str], deadline: float) -> Outcome:
        """Turns the pending mismatch into a finding, and goes on to the next. Any worker may have done the check."""
        assert outcome.unexplained and outcome.pending
        self.known_bugs.standings |= outcome.standings
        found = self._triage.minimize(outcome.unexplained)
        return self._note_all(outcome, found, outcome.pending.finding.pipeline, written, deadline)

    def _note_all(
        self, outcome: Outcome, found: Iterable[Found], pipeline: Pipeline, written: Collection[str], deadline: float
    ) -> Outcome:
        unexplained = pending = None
        for each in found:
            if isinstance(each, Unexplained):
                unexplained, pending = each, write_up_pending(self.launchers.main, each.seen, pipeline)
                break
            if isinstance(each, Rerun):
                counting.add_check_with_cures(outcome, each.verdict)
                continue
            if isinstance(each, Masked):
                counting.add_masked(outcome, each)
                continue
            if (bug := self._write_up(outcome, each, pipeline) if isinstance(each, Result) else each) is None:
                break
            if bug.status == "known" and bug.signature not in {*written, *outcome.hits}:
                outcome.write_ups.append(self._write_up_known(bug))
            bug = outcome.stored_as.get(bug.signature, bug)
            outcome.hits[bug.signature] = bug
            if bug.status == "new" and outcome.write_ups and time.time() > deadline:
                break
        outcome = replace(outcome, unexplained=unexplained, pending=pending, standings=dict(self.known_bugs.standings))
        if pending is None:
            self._finish_program(outcome)
        return outcome

    def _write_up_known(self, bug: Bug) -> FindingFiles:
        entry = next(entry for entry in self.known_bugs.entries.values() if entry.bug.signature == bug.signature)
        if not (shown := self.known_bugs.shown(entry)):
            raise RuntimeError(f"the reproducer of {entry.name} failed in one worker and passes in another")
        return write_up_known(self.triage_checker, entry, shown[0])

    def _write_up(self, outcome: Outcome, result: Result, pipeline: Pipeline) -> Bug | None:
        """None if it is no bug after all."""
        files = write_up(self.triage_checker, result, pipeline)
        if files.finding.status != result.status:
            if files.finding.kind == "hang":
                # The repro waits longer than the process under test is given, and saw it end.
                outcome.counted.append("unsupported")
                outcome.reasons.append(("unsupported", "a compile that is slow, but ends"))
                return None
            outcome.stored_as[result.bug.signature] = files.finding.bug
        supersedes = outcome.pending.finding.signature if outcome.pending else ""
        outcome.write_ups.append(replace(files, supersedes=supersedes))
        outcome.hits[files.finding.signature] = files.finding.bug
        return files.finding.bug

    def _note_unsettled(
        self, outcome: Outcome, case: Case, verdict: Verdict, pipeline: Pipeline, written: Collection[str]
    ) -> None:
        """They are as well known as the known findings, so an example is shrunk only where those are reported."""
        for question, mismatch in verdict.unsettled.items():
            if (signature := unsettled_signature(question)) in written:
                outcome.hits[signature] = Bug(signature, "unsettled", mismatch.symptom, None, False, ())
            elif not self.options.known and not verdict.mismatches:
                result = Investigation(self._runners, mismatch).run(case)
                assert isinstance(result, Result)
                self._write_up(outcome, result, pipeline)

    def _finish_program(self, outcome: Outcome) -> None:
        self.aiming.credit(outcome)
        if any(bug.unsteady for bug in outcome.hits.values()):
            self.checker.restart()
            self.triage_checker.restart()
            self._cured.restart()
        for checker in filter(None, (self.checker, self.triage_checker, self._cured, self._baseline)):
            checker.forget()
