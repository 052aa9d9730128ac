"""`report.md`, a draft of the issue that a person may file."""

import re

import numpy as np

from ...oracles.judge.verdict import Mismatch, Observed, Tensor
from ..run import emulation
from ..store.finding import Finding
from .context import Twin
from .repro import Repro

PARTIES = {"float64": "float64 baseline (eager)", "eager": "eager", "compiled": "compiled", "jax": "JAX, float64"}
PARTIES["plain"] = "eager without checkpoints"


def shown(value: Observed) -> str:
    if isinstance(value, Tensor):
        return " ".join(np.array2string(value.array, precision=10, separator=", ", threshold=24).split())
    return f"[{', '.join(shown(item) for item in value)}]" if isinstance(value, list) else str(value)  # pyright: ignore[reportArgumentType]


def values(mismatch: Mismatch) -> dict[str, str]:
    if mismatch.failure:
        return {"eager" if mismatch.symptom.in_eager else "compiled": mismatch.failure.site}
    return {party: shown(value) for party, value in mismatch.values.items()}


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _needs(finding: Finding) -> list[str]:
    # Only a shrink that has ended shows that no setting can go.
    verb = "needs" if finding.fully_shrunk else "ran with"
    needs = [
        f"It {verb} {', '.join(f'`{each}`' for each in finding.settings)}."
        if finding.settings
        else "It needs no setting."
    ]
    if finding.shows_by_default is None:
        return needs
    backend = finding.backend or ("aot_eager" if finding.pipeline == "aot" else "")
    plain = f'`torch.compile(backend="{backend}")`' if backend else "plain `torch.compile`"
    return [*needs, f"It {'shows' if finding.shows_by_default else 'does not show'} under {plain} in float32."]


def _twin(twin: Twin) -> list[str]:
    graphs = ["What they are compiled to differs so:", fenced(twin.graphs, "diff")] if twin.graphs else []
    return ["### A near-twin that passes", fenced(twin.program, "diff"), *graphs]


def report(finding: Finding, repro: Repro, traceback: str | None, twin: Twin | None, test: str | None) -> str:
    notes = (
        [f"This showed in {finding.reruns.shown} of {finding.reruns.of} fresh processes."] if finding.reruns.of else []
    )
    if finding.status == "pending":
        notes = ["This was seen once, and has not been run again or shrunk. Do not file it yet."]
    if finding.wrong_party != "compiled" and "jax" in finding.values:
        notes.append("Eager PyTorch disagrees with an independent JAX implementation.")
    if finding.unsettled:
        notes.append(f"Upstream has not ruled whether this is a bug: {finding.unsettled}.")
    if finding.needs_decompositions:
        notes.append("It shows only on a decomposed graph, though the decompositions are right when run eagerly.")
    notes += _needs(finding)
    if finding.culprit:
        notes.append(f"It goes away when the compiler bisector switches off `{finding.culprit}`.")
    if finding.history:
        notes.append("It shows only after the earlier programs in the repro have run in the same process.")
    notes.append(f"It showed on {finding.ran_on}.")
    if finding.interpreted and finding.needs_triton:
        notes.append("No GPU was used, so it awaits confirmation on one.")
    if emulation.FILE in repro.files():
        notes.append(f"It runs as it is on a GPU. Without one it needs `{emulation.FILE}` beside it.")
    if finding.upstream:
        notes.append(f"Upstream: {finding.upstream}")
    build, width = repro.build, max(map(len, PARTIES.values()))
    compared = [f"{label:<{width}}  {finding.values[who]}" for who, label in PARTIES.items() if who in finding.values]
    environment = [
        f"torch {build.torch} ({build.torch_git})",
        f"triton {build.triton or 'not installed'}",
        f"Python {build.python} on {build.platform}",
        f"device {build.device}",
        *(f"{name}={value}" for name, value in finding.environment.items()),
    ]
    sections = [
        f"# {finding.title}",
        "### Describe the bug",
        " ".join(notes),
        fenced(repro.script(), "python"),
        f"Expected against actual, for `{finding.observed}`:" if finding.observed else "Expected no failure. Actual:",
        fenced("\n".join(compared)),
        *([f"The largest error is {finding.error_size}."] if finding.error_size else []),
        *(_twin(twin) if twin else []),
        "### Result at each stage",
        "\n".join(["| Backend | Result |", "|---|---|", *(f"| {k} | {v} |" for k, v in finding.stages.items())]),
        *(["### Error logs", fenced("\n".join(traceback.splitlines()[-60:]))] if traceback else []),
        *(["### Regression test", fenced(test, "python")] if test else []),
        "### Versions",
        fenced("\n".join(environment)),
        "Drafted by gradsift. Before filing, search for duplicates and add the output of "
        "`python -m torch.utils.collect_env`.",
    ]
    return "\n\n".join(sections) + "\n"
