"""Writes up a bug: the finding, a repro that has been seen to work, the report and the graphs."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from ..oracles.listing import model_and_caller
from ..oracles.verdict import Mismatch
from ..strategies.program import count_steps
from ..strategies.tracer import trace
from . import report
from .attribution import results_by_rung
from .bugs import Bug
from .checker import Case, Checker
from .finding import Dossier, Earlier, Finding, Pipeline, Reruns
from .folder import now
from .investigation import Result
from .pipelines import PIPELINES
from .repro import Repro, run_script
from .stability import FreshProbe


def write_up(bench: Checker, result: Result, bug: Bug, pipeline: Pipeline, **overrides: str | None) -> Dossier:
    case, mismatch, launcher = result.shrunk.case, result.mismatch, bench.launcher
    assert mismatch is not None
    title = overrides.pop("title", None) or report.title(bug, case.program)
    bench.impatient = bug.symptom.kind == "hang"
    probe = FreshProbe(bench, result.history) if bug.unsteady else bench
    stages = results_by_rung(bench, probe, case, bug.symptom, PIPELINES[pipeline])
    graphs = bench.graphs(case) if case.rung.backend and bug.symptom.kind not in ("crash", "hang") else []
    plain = Repro(
        title,
        case,
        mismatch,
        launcher.build.device,
        launcher.build.interpreted,
        launcher.target.preloads,
        result.history,
    )
    variants = [plain] if result.status == "flaky" else _variants(bench, plain, mismatch)
    working = next((repro for repro in variants if run_script(launcher, repro.script()) == 1), None)
    bench.impatient = False
    if working is None and result.status != "known":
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
        stage=bug.stage,
        status=bug.status,
        first_seen=now(),
        last_seen=now(),
        pipeline=pipeline,
        device=launcher.build.device,
        interpreted=launcher.build.interpreted and pipeline == "triton",
        needs_compiled_autograd=bug.needs_compiled_autograd,
        needs_triton=repro.case.rung.kernels == "triton",
        wrong_party=mismatch.wrong_party,
        torch=launcher.build.torch,
        torch_git=launcher.build.torch_git,
        steps=count_steps(case.program),
        program=case.program,
        source=model_and_caller(case.program, trace(case.program), mismatch.trial),
        culprit=bug.culprit,
        patterns=bug.patterns,
        observed=mismatch.observation and mismatch.observation.name,
        values=report.values(mismatch),
        stages=stages,
        reruns=Reruns(result.reruns.shown + (working is not None), result.reruns.of + 1),
        history=tuple(Earlier(*earlier) for earlier in result.history),
        preloads=launcher.target.preloads,
        environment={name: value for name, value in os.environ.items() if name.startswith(("TORCH", "TRITON"))},
        fully_shrunk=result.shrunk.finished,
        shrink_cpu_seconds=round(result.cpu_seconds, 1),
    )
    finding = msgspec.structs.replace(finding, **overrides)
    script = repro.script()
    text = report.report(finding, script, mismatch.failure and mismatch.failure.traceback, launcher.build)
    files = {"repro.py": script.encode(), "report.md": text.encode()}
    files |= {f"graphs/{number:02}_{name}.py": graph.encode() for number, (name, graph) in enumerate(graphs, 1)}
    files |= {f"preloads/{n}_{Path(path).name}": Path(path).read_bytes() for n, path in enumerate(finding.preloads, 1)}
    return Dossier(finding, files)


def _variants(bench: Checker, plain: Repro, mismatch: Mismatch) -> Iterator[Repro]:
    """Scripts that may show the bug, simplest first."""
    program, rung = plain.case
    if (
        plain.interpreted
        and rung.kernels == "triton"
        and bench.launcher.build.compiler
        and mismatch.symptom.kind != "hang"
    ):
        yield replace(plain, case=Case(program, msgspec.structs.replace(rung, kernels="cpp")))
    yield plain
    if mismatch.trial or plain.history:
        yield replace(plain, calls=3)
