"""Words for a diagnosis: on a console, in `report.md`, and as a stored finding."""

import hashlib
import os
import platform
import textwrap
from pathlib import Path

import torch
from msgspec.structs import replace

from ..report.issue import fenced
from ..report.titles import summary_of
from ..run.failures import storable
from ..store.finding import Finding, FindingFiles
from ..store.folder import locked, now, store
from .diagnosis import Diagnosis
from .judging import Row

# A console shows this many of the right rows before the first wrong one, and this many from there on.
_BEFORE, _AFTER = 3, 9
_NO_REPRO = "No script that needs only torch was seen to show it."
_PATIENCE_SECONDS = 30


def title_of(diagnosis: Diagnosis) -> str:
    summary = summary_of(diagnosis.stage, diagnosis.needs_compiled_autograd, diagnosis.difference.symptom)
    place = f"{diagnosis.module} ({diagnosis.module_class})" if diagnosis.module else diagnosis.subject
    return f"{summary} in {place}"


def _cells(row: Row) -> list[str]:
    eagers = "" if row.eagers_error is None else f"{row.eagers_error:.1e}"
    return [row.name, f"{row.error:.1e}", eagers, "wrong" if row.is_wrong else ""]


def _short_table(every: list[Row]) -> list[str]:
    rows = [row for row in every if row.is_wrong or row.error or row.kind == "gradient"]
    if not (wrong := [position for position, row in enumerate(rows) if row.is_wrong]):
        return []
    start, end = max(0, wrong[0] - _BEFORE), wrong[0] + _AFTER
    cells = [["relative error of", "compiled", "eager", ""], *map(_cells, rows[start:end])]
    width = max(len(name) for name, *_ in cells)
    head, *lines = (f"{name:<{width}}  {ours:>8}  {eagers:>8}  {mark}".rstrip() for name, ours, eagers, mark in cells)
    before = [f"({start} earlier, all right)"] if start else []
    after = [f"({len(rows) - end} later, {sum(each >= end for each in wrong)} wrong)"] if end < len(rows) else []
    return [head, *before, *lines, *after]


def _values(diagnosis: Diagnosis) -> list[str]:
    return [f"{who + ':':<10}{value}" for who, value in diagnosis.difference.values.items()]


def _first(diagnosis: Diagnosis) -> str:
    difference = diagnosis.difference
    what = "The run fails" if difference.symptom.is_failure else f"First to differ is {difference.name}"
    return f"{what}, in {diagnosis.occasion}:"


def _facts(diagnosis: Diagnosis) -> list[str]:
    facts = [] if diagnosis.is_confirmed else ["It did not show again, so it may not be the compiler's."]
    if diagnosis.module:
        facts.append(f"The smallest submodule that shows it alone is {diagnosis.module}.")
    if diagnosis.culprit:
        facts.append(f"It goes away when the compiler bisector switches off {diagnosis.culprit}.")
    if diagnosis.known_as:
        facts.append(f"The cure of the known bug {diagnosis.known_as} mends it: {diagnosis.known_title}.")
        facts.append(f"Upstream: {diagnosis.upstream or 'no report found'}")
    return [*facts, *diagnosis.notes, *([] if diagnosis.files else [_NO_REPRO])]


def _source_lines(diagnosis: Diagnosis) -> list[str]:
    return [f"{place}: {text}" for place, text in diagnosis.lines.items()]


def described(diagnosis: Diagnosis) -> str:
    sections = {
        _first(diagnosis): _values(diagnosis),
        "In the order of the passes:": _short_table(diagnosis.rows),
        "Your lines:": _source_lines(diagnosis),
        "Stages:": [f"{label}: {result}" for label, result in diagnosis.stages.items()],
        "With this, the call was seen to agree with eager:": diagnosis.workaround,
    }
    lines = [line for head, body in sections.items() if body for line in (head, *(f"  {each}" for each in body))]
    return "\n".join([title_of(diagnosis), textwrap.indent("\n".join([*lines, *_facts(diagnosis)]), "  ")])


def _code(text: str) -> str:
    """The user's text in a line of Markdown, or a cell."""
    return "`" + " ".join(text.split()).replace("`", "'").replace("|", "\\|") + "`"


def _markdown(diagnosis: Diagnosis, repro: str) -> str:
    failure, rows = diagnosis.difference.failure, [_cells(row) for row in diagnosis.rows]
    table = [f"| {_code(name)} | {' | '.join(rest)} |" for name, *rest in rows]
    stages = [f"| {label} | {result} |" for label, result in diagnosis.stages.items()]
    environment = [
        f"torch {torch.__version__} ({torch.version.git_version})",
        f"Python {platform.python_version()} on {platform.platform()}",
        f"device {diagnosis.device}",
        *(f"{name}={value}" for name, value in _environment().items()),
    ]
    sections = {
        "Describe the bug": [fenced("\n".join([_first(diagnosis), *_values(diagnosis), "", *_facts(diagnosis)]))],
        "Repro": [fenced(repro, "python")],
        "Source lines": diagnosis.lines and [fenced("\n".join(_source_lines(diagnosis)))],
        "A way round": diagnosis.workaround
        and ["With this, the call was seen to agree with eager:", fenced("\n".join(diagnosis.workaround), "python")],
        "Result at each stage": stages and ["\n".join(["| Backend | Result |", "|---|---|", *stages])],
        "Relative errors": table
        and [
            "Each is the largest difference from the float64 baseline, or from eager where there is none, as a share "
            "of the tensor's largest number. Gradients are in the order of the backward pass.",
            "\n".join(["| Value | Compiled | Eager | |", "|---|---|---|---|", *table]),
        ],
        "Error logs": failure and [fenced("\n".join(failure.traceback.splitlines()[-60:]))],
        "Settings": [fenced("\n".join(diagnosis.settings), "python")],
        "Versions": [fenced("\n".join(environment))],
    }
    parts = [part for head, body in sections.items() if body for part in (f"### {head}", *body)]
    return "\n\n".join([f"# {_code(title_of(diagnosis))}", *parts]) + "\n"


def _environment() -> dict[str, str]:
    own = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
    return {
        name: value for name, value in os.environ.items() if name.startswith(("TORCH", "TRITON")) and name not in own
    }


def store_finding(out: Path, diagnosis: Diagnosis, origin: str, in_place_of_repro: str) -> tuple[Finding, Path]:
    """It replaces an earlier finding of the same difference. `origin` is the script's name."""
    symptom, repro = diagnosis.difference.symptom, diagnosis.repro or in_place_of_repro
    what = f"{symptom.kind} {symptom.detail}".strip()
    signature = storable(
        f"check | {origin} | {diagnosis.subject} | {diagnosis.stage} | {what} | {diagnosis.module or 'the whole'}"
    )
    finding = Finding(
        format=1,
        id=hashlib.sha256(signature.encode()).hexdigest()[:10],
        signature=signature,
        title=title_of(diagnosis),
        kind=symptom.kind,
        detail=symptom.detail,
        stage=diagnosis.stage,
        status="flaky" if not diagnosis.is_confirmed else "known" if diagnosis.known_as else "new",
        first_seen=now(),
        last_seen=now(),
        hits=1,
        pipeline=diagnosis.pipeline,
        device=diagnosis.device,
        interpreted=False,
        needs_compiled_autograd=diagnosis.needs_compiled_autograd,
        wrong_party="compiled",
        torch=str(torch.__version__),
        torch_git=torch.version.git_version,
        steps=diagnosis.steps,
        source=repro,
        culprit=diagnosis.culprit,
        observed=None if symptom.is_failure else diagnosis.difference.name,
        values=diagnosis.difference.values,
        errors={row.name: min(float(f"{row.error:.3g}"), 1e300) for row in diagnosis.rows if row.is_wrong},
        stages=diagnosis.stages,
        environment=_environment(),
        backend=diagnosis.backend,
        known_as=diagnosis.known_as,
        upstream=diagnosis.upstream,
        fully_shrunk=diagnosis.fully_shrunk,
        shrink_cpu_seconds=round(diagnosis.cpu_seconds_to_repro, 1),
        module=diagnosis.module,
        source_lines=diagnosis.lines,
        workaround="\n".join(diagnosis.workaround) or None,
        standalone=bool(diagnosis.files),
    )
    texts = {"repro.py": repro, "report.md": _markdown(diagnosis, repro)}
    files = diagnosis.files | {name: text.encode(errors="replace") for name, text in texts.items()}
    with locked(out, _PATIENCE_SECONDS) as folder:
        if old := folder.findings.get(signature):
            finding = replace(finding, id=old.id, first_seen=old.first_seen, hits=old.hits + 1)
        else:
            finding = replace(finding, id=folder.free_id(finding.id))
        store(place := folder.place(finding), FindingFiles(finding, files))
    return finding, place
