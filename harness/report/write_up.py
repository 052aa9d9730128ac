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
from ..run.pipelines import Pipeline, need_triton, pipeline_config
from ..store.finding import Earlier, Finding, FindingFiles
from ..store.folder import now
from ..triage.bisect import results_by_config, with_needed_autotune_choice
from ..triage.bug import Bug, Reruns
from ..triage.flakiness import FreshProbe
from ..triage.investigation import Result
from ..triage.shrinking import Shrunk
from . import issue
from .repro import first_that_shows, repro_of, variants


def write_up_pending(bench: Checker, case: Case, mismatch: Mismatch, pipeline: Pipeline) -> FindingFiles:
    """As it was seen, with nothing run again."""
    # Not its JSON, which spells out defaults once the program has been to another process.
    digest = hashlib.sha256(f"{case.program} {mismatch.symptom}".encode()).hexdigest()[:16]
    bug = Bug(f"pending | {digest}", "pending", mismatch.symptom, None, case.config.compiled_autograd, ())
    result = Result(Shrunk(case, mismatch.symptom, finished=False), "pending", located=False, mismatch=mismatch)
    return write_up(bench, result, bug, pipeline, title=f"A mismatch ({mismatch.symptom.kind}) that is not yet shrunk")


def write_up(bench: Checker, result: Result, bug: Bug, pipeline: Pipeline, **overrides: str | None) -> FindingFiles:
    case, mismatch, launcher = result.shrunk.case, result.mismatch, bench.launcher
    assert mismatch is not None
    failed_to_build = bool(mismatch.failure and mismatch.failure.of_build)
    stage = "aot" if result.shrunk.in_aot else bug.stage
    title = overrides.pop("title", None) or issue.title(msgspec.structs.replace(bug, stage=stage), case.program)
    probe = FreshProbe(bench, result.history) if bug.unsteady else bench
    # A known finding's witness has just failed at its stage. To prove it again would cost every run minutes.
    pending, top = result.status == "pending", pipeline_config(pipeline, launcher.target.backend)
    unproved = pending or result.status == "known"
    with bench.impatient_if(bug.symptom):
        stages = (
            {case.config.label: "shows it"} if unproved else results_by_config(bench, probe, case, bug.symptom, top)
        )
    if bug.symptom.in_eager and not pending:
        # Only a compiled run tells whether compiled code shares eager's mistake.
        mismatch = probe.shows(Case(case.program, top), bug.symptom) or mismatch
    has_graphs = case.config.backend and bug.symptom.kind not in ("crash", "hang") and not pending
    graphs = bench.graphs(case) if has_graphs else []
    steady = not (unproved or bug.unsteady or failed_to_build)
    in_repro = with_needed_autotune_choice(bench, case, bug.symptom) if steady else case
    plain = repro_of(title, in_repro, mismatch, launcher.build, launcher.target.preloads, result.history)
    scripts = [plain] if result.status == "flaky" else variants(plain)
    # What was seen once and never again, as after a sticky CUDA error, may meet another error in its script.
    untried = unproved or (result.status == "flaky" and not result.reruns.shown)
    working = plain if untried else first_that_shows(launcher, scripts)
    reruns = result.reruns if untried else Reruns(result.reruns.shown + (working is not None), result.reruns.of + 1)
    if working is None:
        # A mismatch is ours until a standalone script shows it.
        bug = replace(result, status="flaky").bug
    repro = working or plain
    finding = Finding(
        format=1,
        id=hashlib.sha256(bug.signature.encode()).hexdigest()[:10],
        signature=bug.signature,
        title=title,
        kind=bug.symptom.kind,
        detail=bug.symptom.detail,
        unsettled=bug.symptom.unsettled,
        stage=stage,
        needs_decompositions=stage != bug.stage,
        status=bug.status,
        first_seen=now(),
        last_seen=now(),
        pipeline=pipeline,
        device=launcher.build.device,
        interpreted=launcher.build.interpreted and need_triton([pipeline]),
        ran_on=emulation.ran_on(launcher.build, repro.body.case.config, failed_to_build),
        needs_compiled_autograd=bug.needs_compiled_autograd,
        needs_triton=repro.body.case.config.uses_triton and not unproved,
        wrong_party=mismatch.wrong_party,
        torch=launcher.build.torch,
        torch_git=launcher.build.torch_git,
        steps=count_steps(case.program),
        program=case.program,
        source=model_and_caller(case.program, trace(case.program), mismatch.trial),
        culprit=bug.culprit,
        patterns=bug.patterns,
        observed=mismatch.observation and mismatch.observation.name,
        values=issue.values(mismatch),
        stages=stages,
        reruns=reruns,
        history=tuple(Earlier(*earlier) for earlier in result.history),
        preloads=launcher.target.preloads,
        environment={name: value for name, value in os.environ.items() if name.startswith(("TORCH", "TRITON"))},
        backend=launcher.target.backend,
        fully_shrunk=result.shrunk.finished,
        shrink_cpu_seconds=round(result.cpu_seconds, 1),
    )
    finding = msgspec.structs.replace(finding, **overrides)
    files = {name: text.encode() for name, text in repro.files().items()}
    text = issue.report(finding, repro.script(), mismatch.failure and mismatch.failure.traceback, launcher.build)
    files["report.md"] = text.encode()
    files |= {f"graphs/{number:02}_{name}.py": graph.encode() for number, (name, graph) in enumerate(graphs, 1)}
    preloads = map(Path, launcher.target.here(finding.preloads))
    files |= {f"preloads/{number}_{path.name}": path.read_bytes() for number, path in enumerate(preloads, 1)}
    return FindingFiles(finding, files)
