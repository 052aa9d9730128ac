"""Draws, checks and triages programs. The same worker runs in a pool process and in a pytest process."""

import math
import random
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ...oracles.judge.verdict import Mismatch, Verdict
from ...strategies.constructs.features import NAMES, features
from ...strategies.generate.swarm import Selection
from ...strategies.ir.program import Program, count_steps
from ...strategies.tracing.validate import trace
from ..errors import CannotRun
from ..minimize.pattern_removal import without_any
from ..report.write_up import write_up, write_up_pending
from ..run.checker import Case, Checker
from ..run.compiler_settings import beyond
from ..run.pipelines import Pipeline
from ..run.processes import cpu_seconds
from ..run.user_ops import load_ops
from ..store.finding import Finding, FindingFiles
from ..store.summary import Outcome
from ..triage.bug import Bug, unsettled_signature
from ..triage.investigation import Investigator, Result
from ..triage.shrinking import Shrunk
from ..triage.triage import Triage, Unexplained
from .known_bugs import Witnesses
from .options import Launchers, Options
from .replay import require_valid, rerun

# The rest keep testing what surrounds a known bug, and show whether it is still there.
_STEERED_SHARE = 0.9


@dataclass
class Worker:
    options: Options
    launchers: Launchers

    def __post_init__(self) -> None:
        load_ops(self.options.target.here(self.options.target.ops))
        # Triage has a subject of its own, so that the history of the other holds only drawn programs.
        self.checker, self.bench = Checker(self.launchers.main), Checker(self.launchers.main)
        baseline = self.launchers.baseline and Checker(self.launchers.baseline)
        self.witnesses = Witnesses(self.options, self.bench, self.launchers.lacking)
        self.investigator = Investigator(self.bench, baseline, self.witnesses.confirm)

    def selection(self, pipeline: Pipeline) -> Selection:
        chosen = self.options.selection
        return replace(chosen, exclude=(*chosen.exclude, *sorted(self.launchers.lacking), *beyond(pipeline)))

    def recheck(self, finding: Finding) -> Bug | str:
        """The finding's bug as it shows on this torch, or why it does not."""
        try:
            require_valid(finding)
        except CannotRun as error:
            return f"not run: {error}"
        answer = rerun(self.bench, finding)
        return replace(finding.bug, symptom=answer.symptom) if isinstance(answer, Mismatch) else answer

    def steer(self, program: Program) -> Program:
        """Depends only on the program and the active known findings, so that a seed stays repeatable."""
        if random.Random(program.to_json()).random() < _STEERED_SHARE:
            for bug in self.witnesses.steered:
                lighter = without_any(program, bug.patterns)
                if lighter and self._keeps_the_selection(program, lighter) and self.witnesses.confirm(bug):
                    program = lighter
        return program

    def _keeps_the_selection(self, program: Program, steered: Program) -> bool:
        had, has = (features(each, trace(each)) for each in (program, steered))
        selection = self.options.selection
        return (had - has).isdisjoint(selection.focus) and (has - had).isdisjoint(selection.exclude)

    def case_for(self, program: Program, pipeline: Pipeline) -> Case:
        top = self.options.top(pipeline)
        without = "no_compiled_autograd" in program.settings.flags
        return Case(program, replace(top, compiled_autograd=False) if without else top)

    def examine(self, program: Program, pipeline: Pipeline, bugs: Sequence[Bug], written: Collection[str]) -> Outcome:
        return next(step for step in self.examining(program, pipeline, bugs, written) if isinstance(step, Outcome))

    def examining(
        self,
        program: Program,
        pipeline: Pipeline,
        bugs: Sequence[Bug],
        written: Collection[str],
        deadline: float = math.inf,
    ) -> Iterator[FindingFiles | Outcome]:
        """Yields a pending finding before each shrink, and last the outcome.

        `written` holds the signatures of the known and unsettled findings that need no write-up. Past the deadline,
        a Unix time, the search for further bugs in this program ends.
        """
        case, start = self.case_for(program, pipeline), cpu_seconds()
        verdict = self.checker.check(case)
        outcome = _outcome(program, verdict, cpu_seconds() - start)
        bugs = [*self.witnesses.bugs, *(bug for bug in bugs if bug.status != "known")]
        # Bugs that turned out flaky when their repro was run, by the signature that triage still knows them by.
        demoted: dict[str, Bug] = {}
        pending = ""
        for found in Triage(self.investigator).explain(case, verdict, self.checker.history[:-1], bugs):
            if isinstance(found, Unexplained):
                draft = write_up_pending(self.bench, *found, pipeline)
                pending = draft.finding.signature
                yield draft
                continue
            if isinstance(found, Result):
                dossier = write_up(self.bench, found, found.bug, pipeline)
                if dossier.finding.kind == "hang" and dossier.finding.status != found.status:
                    # The repro waits longer than a subject is given, and saw it end.
                    outcome.counted.append("unsupported")
                    outcome.reasons.append(("unsupported", "a compile that is slow, but ends"))
                    break
                outcome.dossiers.append(replace(dossier, supersedes=pending))
                if dossier.finding.status != found.status:
                    demoted[found.bug.signature] = dossier.finding.bug
                found = dossier.finding.bug
            elif found.status == "known" and found.signature not in {*written, *outcome.hits}:
                outcome.dossiers.append(self._write_up_known(found))
            found = demoted.get(found.signature, found)
            outcome.hits[found.signature] = found
            if found.status == "new" and outcome.dossiers and time.time() > deadline:
                break
        if time.time() < deadline:
            self._note_unsettled(case, verdict, pipeline, written, outcome)
        if any(bug.unsteady for bug in outcome.hits.values()):
            self.checker.restart()
            self.bench.restart()
        for checker in filter(None, (self.checker, self.bench, self.investigator.baseline)):
            checker.forget()
        outcome.active = dict(self.witnesses.active)
        yield outcome

    def _note_unsettled(
        self, case: Case, verdict: Verdict, pipeline: Pipeline, written: Collection[str], outcome: Outcome
    ) -> None:
        """They are as well known as the known findings, so an example is shrunk only where those are reported."""
        for question, mismatch in verdict.unsettled.items():
            if (signature := unsettled_signature(question)) in written:
                outcome.hits[signature] = Bug(signature, "unsettled", mismatch.symptom, None, False, ())
            elif not self.options.known and not verdict.mismatches:
                result = self.investigator.investigate(case, mismatch, [], [])
                assert isinstance(result, Result)
                outcome.dossiers.append(dossier := write_up(self.bench, result, result.bug, pipeline))
                outcome.hits[dossier.finding.signature] = dossier.finding.bug

    def _write_up_known(self, bug: Bug) -> FindingFiles:
        if (testimony := self.witnesses.testimony(bug)) is None:
            raise RuntimeError(f"the witness of {bug.signature} failed in one worker and passes in another")
        known, pipeline, case, mismatch = testimony
        entry, bug = known.entry, replace(bug, symptom=mismatch.symptom)
        result = Result(Shrunk(case, bug.symptom, bug.patterns, bug.culprit), "known", mismatch=mismatch)
        extra = {"title": entry.title, "known_as": entry.name, "upstream": entry.upstream or None}
        return write_up(self.bench, result, bug, pipeline, **extra)


def _outcome(program: Program, verdict: Verdict, checking_seconds: float) -> Outcome:
    held = features(program, trace(program))
    flags = (
        "invalid",
        "unsupported",
        "ill_conditioned",
        "checked",
        "compiled_autograd",
        "triton_kernels",
        "gpu_kernels",
        "gpu_binaries",
        "jax_checked",
        "fused_attention",
        "unsettled",
        "refused",
    )
    reasons = {name: getattr(verdict, name) for name in ("invalid", "unsupported", "refused", "jax_abstained")}
    return Outcome(
        steps=count_steps(program),
        checking_seconds=checking_seconds,
        counted=[flag for flag in flags if getattr(verdict, flag)],
        constructs=[name for name in NAMES if name in held],
        reasons=[
            *((k, v) for k, v in reasons.items() if v),
            *(("unsettled", why) for why in sorted(verdict.unsettled)),
        ],
    )
