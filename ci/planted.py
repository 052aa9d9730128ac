"""Fuzzes blind with each planted fault, and prints how soon it was found, as how many findings, how small, and where.

python ci/planted.py [NAME...]     exits 1 if a fault is missed, misattributed or split into more than three findings
"""

import ast
import functools
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import click

from gradsift.harness.campaign.campaign import Campaign
from gradsift.harness.campaign.options import make_options
from gradsift.harness.run.processes import cpu_seconds
from gradsift.harness.run.target import Build, Target
from gradsift.harness.store.finding import SHOWS, Finding
from gradsift.harness.store.folder import Folder
from gradsift.harness.store.summary import Budget, Summary

FAULTS = {path.stem: path for path in sorted(Path(__file__).with_name("faults").glob("*.py"))}
CPU_SECONDS = 120
MAX_FINDINGS = 3


def stage_of(name: str) -> str:
    """A fault's docstring starts with the stage that it breaks."""
    return (ast.get_docstring(ast.parse(FAULTS[name].read_text())) or "").partition(":")[0]


class Over(Exception):
    pass


@dataclass
class Hunt:
    """Listens to a campaign, and ends it some programs after the fault is found, so that duplicates have a chance."""

    name: str
    more_programs: int
    own: list[Finding] = field(default_factory=list)
    # By a finding's id, the CPU seconds that had passed when its program was generated.
    seconds: dict[str, float] = field(default_factory=dict)
    last_program: int | None = None
    programs_seen: int = 0

    def started(self, build: Build, summary: Summary) -> None:
        pass

    def shrinking(self, pending: Finding) -> None:
        pass

    def found(self, finding: Finding, place: Path) -> None:
        from gradsift.harness.campaign.replay import replay

        # PyTorch's own bugs turn up too, and show without the fault.
        if finding.status == "new" and replay([finding], Target(triton=finding.uses_triton))[1] != [SHOWS]:
            self.own.append(finding)

    def progressed(self, summary: Summary, share: float) -> None:
        between_programs, self.programs_seen = summary.programs > self.programs_seen, summary.programs
        if self.own and self.last_program is None:
            self.last_program = summary.programs + self.more_programs
        if summary.programs == self.last_program or (between_programs and not self.own and cpu_seconds() > CPU_SECONDS):
            raise Over

    def finished(self, summary: Summary, folder: Folder) -> None:
        self.seconds = summary.new
        if summary.internal_errors:
            raise click.ClickException(f"{self.name}: internal errors; see {folder.path} with --out")


def hunt(out: Path, seed: int, examples: int, pipeline: str, name: str) -> Hunt:
    listener = Hunt(name, examples)
    options = make_options(pipelines=[pipeline], preloads=[str(FAULTS[name])])
    with suppress(Over):
        Campaign(options, Budget(), seed, Folder(out / name), listener).run(workers=1)
    return listener


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(FAULTS)), metavar="[NAME]...")
@click.option("--seed", default=0, show_default=True)
@click.option("--examples", default=10, show_default=True, help="Programs to go on for, once a fault is found.")
@click.option("--pipeline", default="triton", show_default=True)
@click.option("--jobs", default=2, show_default=True)
@click.option("--out", type=click.Path(path_type=Path), help="Keep the findings in this new folder.")
def main(names: tuple[str, ...], seed: int, examples: int, pipeline: str, jobs: int, out: Path | None) -> None:
    click.echo(
        "| Fault | CPU s to detect | Findings | Steps | CPU s to shrink | Stage | Culprit |\n" + "|---" * 7 + "|"
    )
    firsts, failed = [], []
    # A process for each fault, whose CPU time is then that hunt's alone.
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as scratch, pool:
        for done in pool.map(functools.partial(hunt, out or Path(scratch), seed, examples, pipeline), names or FAULTS):
            if not done.own:
                click.echo(f"| {done.name} | missed | 0 | | | | |")
                failed.append(done.name)
                continue
            first = done.own[0]
            seconds = done.seconds[first.id]
            stages = sorted({str(finding.stage) for finding in done.own})
            cells = [
                f"{seconds:.0f}",
                len(done.own),
                first.steps,
                f"{first.shrink_cpu_seconds:.0f}",
                ", ".join(stages),
            ]
            click.echo(f"| {done.name} | {' | '.join(map(str, cells))} | {first.culprit or ''} |")
            firsts.append(first)
            if stages != [stage_of(done.name)] or seconds > CPU_SECONDS or len(done.own) > MAX_FINDINGS:
                failed.append(done.name)
    if firsts:
        steps = statistics.median(finding.steps for finding in firsts)
        seconds = statistics.median(finding.shrink_cpu_seconds for finding in firsts)
        click.echo(f"\nmedian {steps:g} steps, in a median of {seconds:.0f} CPU seconds")
    if failed:
        raise click.ClickException(f"missed, misattributed or split: {', '.join(failed)}")


if __name__ == "__main__":
    main()
