"""What `gradsift fuzz` and `sweep` show while they run."""

import textwrap
import time
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from ..run.target import Build
from ..store import exercised, tally
from ..store.finding import Finding
from ..store.folder import Folder
from ..store.summary import Summary
from ..triage.known import ACTIVE

# In a log, where there is no progress bar.
_SECONDS_BETWEEN_LINES = 60
_SET_ASIDE = {
    "unsettled": "unsettled",
    "unsupported": "unsupported",
    "refused": "rightly refused",
    "jax_abstained": "JAX abstained",
    "invalid": "invalid",
    "masked": "seen only with cures on",
}


def _plural(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def finding_block(finding: Finding, place: Path) -> str:
    label = "regressed" if finding.state == "regressed" else finding.status
    facts = [finding.kind, f"stage {finding.stage or 'unknown'}", _plural(finding.steps, "step")]
    facts += [finding.culprit] if finding.culprit else []
    facts += [f"showed in {finding.reruns.shown} of {finding.reruns.of} reruns"] if finding.status == "flaky" else []
    facts += ["awaits a GPU"] if finding.interpreted and finding.needs_triton else []
    where = [f"on {finding.ran_on}"] if finding.ran_on else []
    parties = ("jax", "plain", "eager") if finding.wrong_party != "compiled" else ("eager", "compiled")
    values = [f"{who + ':':<10}{finding.values[who][:160]}" for who in parties if who in finding.values]
    values += [f"{'error:':<10}{finding.error_size}"] if finding.error_size else []
    return "\n  ".join(
        [f"{label} {finding.id}: {finding.title}", ", ".join(facts), *where, *values, str(place / "repro.py")]
    )


def replay_table(findings: Sequence[Finding], columns: Sequence[tuple[Build, list[str]]]) -> str:
    builds = [f"{build.torch} ({build.torch_git[:7]})" for build, _ in columns]
    table = Table("finding", "status", "stage", *builds, "title", box=None)
    for row, finding in enumerate(findings):
        answers = [column[row] for _, column in columns]
        table.add_row(finding.id, finding.status, finding.stage, *answers, finding.title)
    console = Console(markup=False, highlight=False, emoji=False, width=400)
    with console.capture() as captured:
        console.print(table)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


class Display:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        self._progress = Progress(
            *columns, console=self._console, transient=True, disable=not self._console.is_terminal
        )
        self._task = self._progress.add_task("starting PyTorch", total=1)
        self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    def __enter__(self) -> "Display":
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._progress.stop()

    def started(self, build: Build, summary: Summary) -> None:
        self._console.print(
            f"{build.describe()}; pipeline {', '.join(dict.fromkeys(summary.pipelines))}; seed {summary.seed}"
        )
        for pipeline, where in summary.ran_on.items():
            self._console.print(f"  {pipeline} runs on {where}")

    def progressed(self, summary: Summary, share: float) -> None:
        done = "; ".join(summary.swept) if summary.is_sweep else f"{summary.programs} programs"
        description = f"{done}, {len(summary.new)} new" + (", finishing" if share == 1 else "")
        if summary.is_sweep and not self._console.is_terminal and time.monotonic() > self._next_line:
            self._console.print(description)
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
        self._progress.update(self._task, completed=min(share, 0.99), description=description)

    def shrinking(self, pending: Finding) -> None:
        size = _plural(pending.steps, "step")
        self._console.print(f"\nshrinking a mismatch ({pending.kind}) of a program with {size}; this can take minutes")

    def found(self, finding: Finding, place: Path) -> None:
        if finding.status != "known":
            self._console.print(f"\n{finding_block(finding, place)}")

    def finished(self, summary: Summary, folder: Folder) -> None:
        lines = [
            f"\n{summary.programs} programs in {summary.cpu_seconds:.0f} CPU seconds: {summary.checked} checked, "
            f"{summary.compiled_autograd} with compiled autograd, {summary.triton_kernels} with Triton kernels, "
            f"{summary.jax_checked} against JAX"
        ]
        if summary.jax_opaque:
            lines.append(
                f"  {summary.jax_opaque} more against JAX, which left their OpInfo calls to finite differences"
            )
        lines += [f"  swept {line}" for line in summary.swept]
        if len(summary.by_pipeline) > 1:
            lines += [f"  {line}" for line in tally.described(summary.by_pipeline)]
        lines += [f"  {line}" for line in exercised.described(summary.exercised, summary.covered)]
        if summary.probes:
            lines.append(f"  {_plural(summary.probes, 'probe')}, each a compile that only shows what a program reaches")
        if summary.checked_with_cures:
            lines.append(f"  {summary.checked_with_cures} could be checked only with the cure of a known bug")
        if summary.gpu_kernels:
            lines.append(f"  {summary.gpu_kernels} with GPU kernels, {summary.gpu_binaries} of them built to cubins")
        constructs = sorted(summary.constructs.items(), key=lambda pair: -pair[1])
        counts = ", ".join(f"{name}\0{number}" for name, number in constructs if not name.startswith("op:"))
        # No line breaks between a name and its number.
        lines.append(textwrap.fill(f"  generated: {counts}", 120, subsequent_indent="    ").replace("\0", " "))
        lines += [f"  {summary.ill_conditioned} ill-conditioned"] if summary.ill_conditioned else []
        lines += [f"  {summary.inconclusive} inconclusive: rounding is too wide"] if summary.inconclusive else []
        for kind, label in _SET_ASIDE.items():
            lines += [f"  {number} {label}: {reason}" for reason, number in summary.reasons.get(kind, {}).items()]
        for finding in folder.findings.values():
            if hits := summary.hits.get(finding.id):
                status = "seen before" if finding.status == "new" and finding.id not in summary.new else finding.status
                lines.append(f"  {_plural(hits, 'hit')} of {finding.id} ({status}): {finding.title}")
        lines += [f"  {summary.lost_workers} workers died and were replaced"] if summary.lost_workers else []
        titles = {finding.id: finding.title for finding in folder.findings.values()}
        for label, ids in {"still fails": summary.still_failing, "fixed": summary.fixed}.items():
            lines += [f"  {label}: {each}, {titles[each]}" for each in ids if each in titles]
        lines += [f"  still open: {each} ({why})" for each, why in summary.not_replayed.items()]
        lines += [f"  {len(summary.active_known)} known findings were active"] if summary.active_known else []
        lines += [f"  stale, as they do not fail as recorded: {', '.join(summary.stale)}"] if summary.stale else []
        lines += [f"  the cure of {name} is not used: {why}" for name, why in summary.cures.items() if why != ACTIVE]
        lines += [f"  too little was tested: {shortfall}" for shortfall in summary.shortfalls]
        if summary.internal_errors:
            log = folder.run_place(summary) / "internal-errors.txt"
            lines.append(f"  {_plural(summary.internal_errors, 'internal error')}; see {log}")
        lines.append(f"{_plural(len(summary.new), 'new finding')}; results are in {folder.path}")
        lines += [] if summary.finished else ["The run did not finish; --resume carries on."]
        if summary.finished and summary.sweep and summary.is_sweep and not summary.sweep.complete:
            lines.append("The sweep has programs left; --resume carries on.")
        self._console.print("\n".join(lines))
