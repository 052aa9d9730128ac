"""Writes up a bug: the finding, a repro that has been seen to work, the report and the graphs."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

import msgspec

from ...oracles.judge.verdict import Mismatch
from ...oracles.render.listing import model_and_caller
from ...strategies.ir.program import count_steps
from ...strategies.tracing.validate import trace
from ..run import emulation
from ..run.checker import Case, Checker
from ..run.pipelines import BackendConfig, Pipeline, need_triton, pipeline_config
from ..run.processes import Launcher
from ..store.finding import Earlier, Finding, FindingFiles
from ..store.folder import now
from ..triage.bisect import results_by_config, with_needed_autotune_choice
from ..triage.bug import Bug, Reruns
from ..triage.evidence import errors_of, relative_error
from ..triage.flakiness import FreshProbe
from ..triage.investigation import Result
from ..triage.known import Entry
from ..triage.known_bugs import Shown
from ..triage.runner import Probe
from ..triage.shrinking import Shrunk
from ..triage.triage import Sighting
from . import context, issue, regression_test, titles
from .repro import Repro, first_that_shows, repro_of, variants


def write_up(checker: Checker, result: Result, pipeline: Pipeline) -> FindingFiles:
    """Runs it at every stage, and as a script of its own."""
    case, bug, launcher = result.shrunk.case, result.bug, checker.launcher
    title = titles.title(msgspec.structs.replace(bug, stage=result.stage), case.program)
    top = pipeline_config(pipeline, launcher.target.backend)
    with checker.impatient_if(bug.symptom):
        # What every new process shows, one that has compiled other programs may not.
        needs_new_processes = bug.unsteady or not checker.shows(case, bug.symptom)
        probe = FreshProbe(checker, result.history) if needs_new_processes else checker
        stages = results_by_config(checker, probe, case, bug.symptom, top)
    errors = {} if bug.unsteady else _steady_errors(checker, result)
    result = _also_compiled(probe, result, top)
    graphs = _graphs(checker, result)
    result, repro = _with_repro(checker, result, title)
    finding = _finding(launcher, result, result.bug, repro, pipeline)
    needs_triton = repro.body.case.config.uses_triton
    finding = msgspec.structs.replace(finding, stages=stages, errors=errors, needs_triton=needs_triton)
    if needs_new_processes or result.bug.unsteady or bug.symptom.kind in ("crash", "hang") or bug.symptom.unsettled:
        return _files(launcher, finding, result.mismatch, repro, graphs)
    by_default = context.shows_by_default(checker, case, bug.symptom, top)
    finding = msgspec.structs.replace(finding, shows_by_default=by_default)
    # A shrink that ran out of time has met few neighbours, and its program is slow to compile.
    twin = context.passing_twin(checker, case, bug.symptom, graphs) if result.shrunk.finished else None
    return _files(launcher, finding, result.mismatch, repro, graphs, twin)


def write_up_known(checker: Checker, entry: Entry, shown: Shown) -> FindingFiles:
    """Its reproducer has just failed at its stage. To prove that again would cost every run minutes."""
    case, mismatch, pipeline, launcher = shown.case, shown.mismatch, shown.pipeline, checker.launcher
    where = {"stage": case.config.stage, "needs_compiled_autograd": case.config.compiled_autograd}
    bug = msgspec.structs.replace(entry.bug, symptom=mismatch.symptom, **where)
    top = pipeline_config(pipeline, launcher.target.backend)
    result = _also_compiled(checker, Result(Shrunk(case, mismatch.symptom), "known", mismatch), top)
    repro = _plain_repro(launcher, entry.title or titles.title(bug, case.program), case, result)
    finding = _finding(launcher, result, bug, repro, pipeline)
    finding = msgspec.structs.replace(finding, known_as=entry.name, upstream=entry.upstream or None)
    return _files(launcher, finding, result.mismatch, repro, _graphs(checker, result))


def write_up_pending(launcher: Launcher, seen: Sighting, pipeline: Pipeline) -> FindingFiles:
    """As it was seen, with nothing run again."""
    case, mismatch = seen.case, seen.mismatch
    # Not its JSON, which may or may not spell out defaults.
    digest = hashlib.sha256(f"{case.program} {mismatch.symptom}".encode()).hexdigest()[:16]
    bug = Bug(f"pending | {digest}", "pending", mismatch.symptom, None, case.config.compiled_autograd, ())
    result = Result(Shrunk(case, mismatch.symptom, finished=False), "pending", mismatch, located=False)
    repro = _plain_repro(launcher, f"A mismatch ({mismatch.symptom.kind}) that is not yet shrunk", case, result)
    return _files(launcher, _finding(launcher, result, bug, repro, pipeline), mismatch, repro, [])


def _steady_errors(checker: Checker, result: Result) -> dict[str, float]:
    """Nothing if its rerun in a new process was wrong by another amount, as after a read of unwritten memory."""
    symptom = result.shrunk.symptom
    verdict = checker.check(result.shrunk.case, with_jax=symptom.in_eager)
    here = verdict.showing(symptom)
    return errors_of(verdict, symptom) if here and relative_error(here) == relative_error(result.mismatch) else {}


def _also_compiled(probe: Probe, result: Result, top: BackendConfig) -> Result:
    """Only a compiled run tells whether compiled code shares eager's mistake."""
    case, symptom = result.shrunk.case, result.shrunk.symptom
    mismatch = symptom.in_eager and probe.shows(Case(case.program, top), symptom)
    return replace(result, mismatch=mismatch) if mismatch else result


def _graphs(checker: Checker, result: Result) -> list[tuple[str, str]]:
    case, symptom = result.shrunk.case, result.shrunk.symptom
    return checker.graphs(case) if case.config.backend and symptom.kind not in ("crash", "hang") else []


def _failed_to_build(result: Result) -> bool:
    return bool(result.mismatch.failure and result.mismatch.failure.of_build)


def _plain_repro(launcher: Launcher, title: str, case: Case, result: Result) -> Repro:
    return repro_of(title, case, result.mismatch, launcher.build, launcher.target.preloads, result.history)


def _with_repro(checker: Checker, result: Result, title: str) -> tuple[Result, Repro]:
    """The script counts as one more rerun. A mismatch that no script shows may be ours, so it is flaky."""
    case, reruns, flaky = result.shrunk.case, result.reruns, result.status == "flaky"
    if not (result.bug.unsteady or _failed_to_build(result)):
        case = with_needed_autotune_choice(checker, case, result.shrunk.symptom)
    plain = _plain_repro(checker.launcher, title, case, result)
    if flaky and not reruns.shown:
        # What was seen once and never again, as after a sticky CUDA error, may meet another error in its script.
        return result, plain
    if working := first_that_shows(checker.launcher, [plain] if flaky else variants(plain)):
        return replace(result, reruns=Reruns(reruns.shown + 1, reruns.of + 1)), working
    return replace(result, reruns=Reruns(reruns.shown, reruns.of + 1), status="flaky"), plain


def _finding(launcher: Launcher, result: Result, bug: Bug, repro: Repro, pipeline: Pipeline) -> Finding:
    case, mismatch, build = result.shrunk.case, result.mismatch, launcher.build
    return Finding(
        format=1,
        id=hashlib.sha256(bug.signature.encode()).hexdigest()[:10],
        signature=bug.signature,
        title=repro.title,
        kind=bug.symptom.kind,
        detail=bug.symptom.detail,
        unsettled=bug.symptom.unsettled,
        stage=result.stage,
        needs_decompositions=result.shrunk.in_aot,
        status=bug.status,
        first_seen=now(),
        last_seen=now(),
        pipeline=pipeline,
        device=build.device,
        interpreted=build.interpreted and need_triton([pipeline]),
        ran_on=emulation.ran_on(build, repro.body.case.config, _failed_to_build(result)),
        needs_compiled_autograd=bug.needs_compiled_autograd,
        wrong_party=mismatch.wrong_party,
        torch=build.torch,
        torch_git=build.torch_git,
        steps=count_steps(case.program),
        program=case.program,
        source=model_and_caller(case.program, trace(case.program), mismatch.trial),
        culprit=bug.culprit,
        patterns=bug.patterns,
        observed=mismatch.observation and mismatch.observation.name,
        values=issue.values(mismatch),
        error_size=context.size_of_error(mismatch),
        settings=context.settings_of(repro.body.case),
        stages={case.config.label: "shows it"},
        reruns=result.reruns,
        history=tuple(Earlier(*earlier) for earlier in result.history),
        preloads=launcher.target.preloads,
        environment={name: value for name, value in os.environ.items() if name.startswith(("TORCH", "TRITON"))},
        backend=launcher.target.backend,
        fully_shrunk=result.shrunk.finished,
        shrink_cpu_seconds=round(result.cpu_seconds, 1),
    )


def _files(
    launcher: Launcher,
    finding: Finding,
    mismatch: Mismatch,
    repro: Repro,
    graphs: list[tuple[str, str]],
    twin: context.Twin | None = None,
) -> FindingFiles:
    test = None if finding.status == "pending" else regression_test.regression_test(repro)
    report = issue.report(finding, repro, mismatch.failure and mismatch.failure.traceback, twin, test)
    texts = {**repro.files(), "report.md": report, **({regression_test.FILE: test} if test else {})}
    texts |= {f"graphs/{number:02}_{name}.py": graph for number, (name, graph) in enumerate(graphs, 1)}
    preloads = enumerate(map(Path, launcher.target.here(finding.preloads)), 1)
    files = {f"preloads/{number}_{path.name}": path.read_bytes() for number, path in preloads}
    return FindingFiles(finding, files | {name: text.encode(errors="replace") for name, text in texts.items()})
