"""Runs stored findings again: on other builds, or to shrink one further."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from ...oracles.judge.verdict import Mismatch, Verdict
from ...strategies.constructs.registry import features
from ...strategies.ir.facts import InvalidProgram
from ...strategies.tracing.validate import trace
from ..errors import CannotRun
from ..report.write_up import write_up
from ..run.checker import Case, Checker
from ..run.compiler_settings import lacking
from ..run.pipelines import Pipeline
from ..run.processes import Launcher
from ..run.proof import prove
from ..run.target import Build, Target
from ..store import known_file
from ..store.finding import GONE, SHOWS, Finding, FindingFiles
from ..store.folder import Folder, store
from ..triage.curing import Curing
from ..triage.flakiness import FLAKY_TRIES
from ..triage.investigation import Investigation, Result
from ..triage.known_bugs import KnownBugs
from ..triage.runner import Runners


def _history(finding: Finding) -> list[Case]:
    return [Case(earlier.program, finding.as_it_ran(earlier.config)) for earlier in finding.history]


def require_valid(finding: Finding) -> None:
    try:
        for program in (finding.require_program(), *(earlier.program for earlier in finding.history)):
            trace(program)
    except InvalidProgram as error:
        raise CannotRun(f"finding {finding.id} holds an invalid program: {error}") from error


def rerun(checker: Checker, finding: Finding) -> Mismatch | str:
    """The mismatch, or why there is none."""
    if finding.program is None:
        return "not run: it is from `gradsift check`; run its repro.py"
    build, case = checker.launcher.build, Case(finding.require_program(), finding.config)
    if (case.config.backend, case.config.kernels, build.device) == ("inductor", "cpp", "cpu") and not build.compiler:
        return "not run: no C++ compiler"
    if case.config.cudagraphs and build.device != "cuda":
        return "not run: no CUDA device"
    if case.config.own and case.config.own not in build.backends:
        return f"not run: no preload has registered the backend {case.config.own}"
    if missing := lacking(build) & features(case.program, trace(case.program)):
        return f"not run: this torch lacks {min(missing)}"
    answer = GONE
    for _ in range(3 * FLAKY_TRIES if finding.status == "flaky" else 1):
        checker.restart(_history(finding))
        verdict = checker.check(case, with_jax=finding.symptom.in_eager)
        if mismatch := verdict.resembling(finding.symptom):
            return mismatch
        if reason := _why_unseen(finding, verdict):
            answer = f"not run: {reason}"
    if answer == GONE and case.config.backend and (gap := prove(checker, case.config).gap):
        return f"not run: {gap}, even for a plain program"
    return answer


def _why_unseen(finding: Finding, verdict: Verdict) -> str | None:
    """Why this run could not have shown the finding, if its bug is still there."""
    without_jax = verdict.jax_failed or ("jax" in finding.values and not (verdict.jax_checked or verdict.jax_opaque))
    if reason := verdict.invalid or verdict.unsupported or (without_jax and verdict.jax_abstained):
        return reason
    if other := next((m for m in verdict.mismatches if m.failure), None):
        return f"another {other.symptom.kind} comes first"
    # TorchScript has bugs outside the graphs that it differentiates, and a refusal comes from the compiler.
    if finding.config.backend not in (None, "torchscript") and not (verdict.compiled or verdict.refused):
        return "nothing was compiled"
    # Only a wrong number has no detail.
    return "rounding is too wide to tell" if verdict.inconclusive and not finding.detail else None


def replay(findings: Sequence[Finding], target: Target) -> tuple[Build, list[str]]:
    with closing(Launcher(target)) as launcher:
        build, checker = launcher.build, Checker(launcher)
        answers = [rerun(checker, finding) for finding in findings]
        return build, [SHOWS if isinstance(answer, Mismatch) else answer for answer in answers]


def _with_other_bugs_cured(checker: Checker, pipeline: Pipeline, case: Case, mismatch: Mismatch) -> Runners:
    """Or the shrink could slide to a known bug, and store it in the place of the finding's only program."""
    launcher = checker.launcher
    runners = Runners(checker, Checker(launcher), Checker(launcher))
    entries = [each.entry for each in known_file.load(None) if each.entry.device in (None, launcher.build.device)]
    known = KnownBugs(entries, runners, {pipeline: case.config}, lacking(launcher.build))
    return runners.with_cures(known.cures(Curing(runners, known, []).to_shrink_with(case, mismatch.symptom)))


def shrink_further(place: Path, finding: Finding, target: Target, seconds: float) -> Finding:
    require_valid(finding)
    with closing(Launcher(replace(target, backend=finding.backend))) as launcher:
        checker = Checker(launcher)
        mismatch = rerun(checker, finding)
        if not isinstance(mismatch, Mismatch):
            hint = "; it was found with --preload" if finding.preloads and not target.preloads else ""
            raise CannotRun(f"finding {finding.id} does not show here ({mismatch}){hint}")
        checker.restart()
        case = Case(finding.require_program(), finding.config)
        pipeline = "triton_cpu" if case.config.kernels == "triton_cpu" else finding.pipeline
        runners = _with_other_bugs_cured(checker, pipeline, case, mismatch)
        result = Investigation(runners, mismatch, _history(finding), [], seconds).run(case)
        assert isinstance(result, Result)
        written = write_up(checker, result, pipeline)
    kept = {name: getattr(finding, name) for name in ("id", "first_seen", "hits", "state")}
    # A pending or flaky one may turn out new here, where no run fails for it.
    kept["reported"] = finding.reported and finding.status == "new"
    if finding.status in ("known", "preexisting"):
        kept |= {name: getattr(finding, name) for name in ("status", "signature", "known_as", "upstream")}
    elif place.resolve().parent.name == "findings":
        # A folder holds one finding for each signature, so to take another's would hide one of the two.
        twin = Folder(place.resolve().parents[1]).findings.get(written.finding.signature)
        kept |= {"signature": finding.signature} if twin else {}
    shrunk = replace(written.finding, **kept)
    store(place, FindingFiles(shrunk, written.files))
    return shrunk
