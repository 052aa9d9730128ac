"""Fuzzes blind with each planted fault, and prints how soon it was found, as how many findings, how small, and where.

python ci/planted.py [NAME...]     exits 1 if a fault is missed, misattributed or split into more than three findings
"""

import ast
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import click

from gradsift.harness.finding import SHOWS, Finding
from gradsift.harness.folder import find_findings
from gradsift.harness.replay import replay
from gradsift.harness.target import Target

FAULTS = {path.stem: path for path in sorted(Path(__file__).with_name("faults").glob("*.py"))}
CPU_SECONDS = 300
MAX_FINDINGS = 3


@dataclass
class Hunt:
    name: str
    # Each new finding, with the CPU seconds that had passed when its program was drawn.
    found: list[tuple[float, Finding]]

    @property
    def stage(self) -> str:
        """A fault's docstring starts with the stage that it breaks."""
        return (ast.get_docstring(ast.parse(FAULTS[self.name].read_text())) or "").partition(":")[0]


def hunt(name: str, out: Path, seed: int, examples: int, pipeline: str) -> Hunt:
    """Runs go on after the first finding, so that duplicates have their chance."""
    spent, seconds = 0.0, {}
    for run in itertools.count(seed):
        options = {"preload": FAULTS[name], "out": out / name, "seed": run, "max-examples": examples, "workers": 1}
        command = [Path(sys.executable).with_name("gradsift"), "fuzz", f"--pipeline={pipeline}"]
        result = subprocess.run([*command, *(f"--{k}={v}" for k, v in options.items())], capture_output=True, text=True)
        if result.returncode > 1 or result.stderr:
            raise click.ClickException(f"{name}: {result.stderr}")
        summary = json.loads((out / name / "summary.json").read_text())
        seconds |= {finding: spent + at for finding, at in summary["new"].items()}
        spent += summary["cpu_seconds"]
        if seconds or spent > CPU_SECONDS:
            break
    findings = [finding for finding in find_findings(out / name).values() if finding.id in seconds]
    # PyTorch's own bugs turn up too, and show without the fault.
    _, answers = replay(findings, Target()) if findings else (None, [])
    own = [finding for finding, answer in zip(findings, answers, strict=True) if answer != SHOWS]
    return Hunt(name, sorted(((seconds[finding.id], finding) for finding in own), key=lambda pair: pair[0]))


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(FAULTS)), metavar="[NAME]...")
@click.option("--seed", default=0, show_default=True)
@click.option("--examples", default=20, show_default=True, help="Programs in each run.")
@click.option("--pipeline", default="triton", show_default=True)
@click.option("--jobs", default=2, show_default=True)
@click.option("--out", type=click.Path(path_type=Path), help="Keep the findings in this new folder.")
def main(names: tuple[str, ...], seed: int, examples: int, pipeline: str, jobs: int, out: Path | None) -> None:
    click.echo(
        "| Fault | CPU s to detect | Findings | Steps | CPU s to shrink | Stage | Culprit |\n" + "|---" * 7 + "|"
    )
    firsts, failed = [], []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as pool:
        for done in pool.map(lambda name: hunt(name, out or Path(scratch), seed, examples, pipeline), names or FAULTS):
            if not done.found:
                click.echo(f"| {done.name} | missed | 0 | | | | |")
                failed.append(done.name)
                continue
            seconds, first = done.found[0]
            stages = sorted({str(finding.stage) for _, finding in done.found})
            cells = [
                f"{seconds:.0f}",
                len(done.found),
                first.steps,
                f"{first.shrink_cpu_seconds:.0f}",
                ", ".join(stages),
            ]
            click.echo(f"| {done.name} | {' | '.join(map(str, cells))} | {first.culprit or ''} |")
            firsts.append(first)
            if stages != [done.stage] or seconds > CPU_SECONDS or len(done.found) > MAX_FINDINGS:
                failed.append(done.name)
    if firsts:
        steps = statistics.median(finding.steps for finding in firsts)
        seconds = statistics.median(finding.shrink_cpu_seconds for finding in firsts)
        click.echo(f"\nmedian {steps:g} steps, in a median of {seconds:.0f} CPU seconds")
    if failed:
        raise click.ClickException(f"missed, misattributed or split: {', '.join(failed)}")


if __name__ == "__main__":
    main()
