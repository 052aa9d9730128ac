"""Breaks lines of PyTorch's compiler one at a time, aims at each with --cover, and prints what came of it.

A mutant is caught by a mismatch that no known finding explains and that unmodified torch does not show. Nothing is
shrunk. The CPU seconds include starting the PyTorch under test, and leave out gradsift's own imports and cached maps.
"""

import itertools
import math
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import click
from mutants import Mutant, chosen

from gradsift.harness.aim.candidates import selections_for
from gradsift.harness.campaign.options import Launchers, make_options
from gradsift.harness.campaign.worker import Worker
from gradsift.harness.errors import CannotRun
from gradsift.harness.run.checker import Checker
from gradsift.harness.run.processes import cpu_seconds
from gradsift.harness.run.proof import prove
from gradsift.harness.store.exercised import COVER
from gradsift.strategies.generate.swarm import Selection

CAUGHT, PASSED, NOT_REACHED, REFUSED = "caught", "ran and passed", "not reached", "refused to start"


class Result(NamedTuple):
    verdict: str
    seconds: float
    # The checked programs that ran the line, and passed.
    exercised: int = 0
    detail: str = ""


def hunt(mutant: Mutant, preload: Path, unmodified: Checker, pipeline: str, seed: int, limit: float) -> Result:
    preload.write_text(mutant.preload)
    options = make_options(pipelines=[pipeline], preloads=[str(preload)], cover=[mutant.place])
    start, exercised = cpu_seconds(), 0
    with closing(Launchers(options)) as launchers:
        try:
            launchers.ready()
            worker = Worker(options, launchers)
            worker.aiming.take(launchers.locate())
            if gap := prove(worker.triage_checker, options.top(options.pipelines[0])).gap:
                raise CannotRun(gap)
        except CannotRun as error:
            return Result(REFUSED, cpu_seconds() - start, detail=str(error))
        written = {entry.bug.signature for entry in worker.known_bugs.entries.values()}
        for index in itertools.count():
            outcome = worker.check_aimed(seed, index, options.pipelines[0], [], written, math.inf)
            if (seconds := cpu_seconds() - start) > limit:
                break
            exercised += COVER in outcome.exercised
            if found := outcome.unexplained:
                case, symptom = found.seen.case, found.seen.mismatch.symptom
                # Some of PyTorch's own bugs show only once a cure has mended another.
                unmodified.cures = worker.known_bugs.cures(found.seen.cures)
                if not unmodified.shows(case, symptom):
                    return Result(CAUGHT, seconds, exercised, symptom.kind)
                click.echo(f"Unmodified torch has this {symptom} too: {case.program.to_json()}", err=True)
                start = cpu_seconds() - seconds
        return Result(PASSED if exercised else NOT_REACHED, seconds, exercised)


@click.command(help=__doc__)
@click.option("--count", default=40, show_default=True, help="How many mutants.")
@click.option("--only", type=int, multiple=True, metavar="NUMBER", help="Just this one of them. It repeats.")
@click.option("--seed", default=0, show_default=True)
@click.option("--seconds", default=120.0, show_default=True, help="CPU seconds for each.")
@click.option("--pipeline", default="triton", show_default=True)
@click.option("--out", type=click.Path(path_type=Path), help="Keep the preloads in this folder.")
def main(count: int, only: tuple[int, ...], seed: int, seconds: float, pipeline: str, out: Path | None) -> None:
    mutants = {number: each for number, each in enumerate(chosen(seed, count), 1) if number in only or not only}
    click.echo("| Mutant | Kind | Line | Change | Result | CPU s | Passes that ran it |\n" + "|---" * 7 + "|")
    verdicts = Counter[str]()
    with tempfile.TemporaryDirectory() as scratch, closing(Launchers(make_options(pipelines=[pipeline]))) as plain:
        plain.ready()
        # A machine derives these maps once, which the first mutant should not pay for.
        selections_for([], Selection(tables_of=plain.main.target.python))
        (folder := out or Path(scratch)).mkdir(parents=True, exist_ok=True)
        unmodified = Checker(plain.main)
        for number, mutant in mutants.items():
            result = hunt(mutant, folder / f"mutant{number}.py", unmodified, pipeline, seed, seconds)
            verdicts[result.verdict] += 1
            change = f"`{mutant.before}` to `{mutant.after}`".replace("|", "\\|")
            verdict = f"{result.verdict}: {result.detail}" if result.detail else result.verdict
            cells = [number, mutant.kind, f"`{mutant.place}` in `{mutant.function}`", change, verdict]
            click.echo(f"| {' | '.join(map(str, cells))} | {result.seconds:.0f} | {result.exercised} |")
    click.echo("\n" + ", ".join(f"{number} {verdict}" for verdict, number in verdicts.most_common()))


if __name__ == "__main__":
    main()
