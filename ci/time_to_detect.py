"""Prints how soon blind fuzzing meets each planted fault, and which source of programs met it. Nothing is shrunk.

python ci/time_to_detect.py [NAME...]     exits 1 if a fault is missed on a seed
"""

import itertools
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import click
from planted import CPU_SECONDS, FAULTS, stage_of

from gradsift.harness.campaign.options import Launchers, make_options
from gradsift.harness.campaign.worker import Worker
from gradsift.harness.run.checker import Checker
from gradsift.harness.run.processes import Launcher, cpu_seconds
from gradsift.harness.run.target import Target
from gradsift.harness.triage.triage import Unexplained
from gradsift.strategies.sources.mix import Mix

MISSED = "missed"


def shows_unmodified(found: Unexplained, worker: Worker) -> bool:
    """PyTorch's own bugs turn up too, and some only once a cure has mended another."""
    with closing(Launcher(Target(triton=worker.options.target.triton))) as launcher:
        checker = Checker(launcher)
        checker.cures = worker.known_bugs.cures(found.seen.cures)
        return bool(checker.shows(found.case, found.mismatch.symptom))


def detections(name: str, pipeline: str, seeds: tuple[int, ...], limit: float) -> list[str]:
    """The seeds share a worker, and the time that it took to start counts for each."""
    options, cells = make_options(pipelines=[pipeline], preloads=[str(FAULTS[name])]), []
    with closing(Launchers(options)) as launchers:
        launchers.ready()
        worker = Worker(options, launchers)
        written = {entry.bug.signature for entry in worker.known_bugs.entries.values()}
        to_start = cpu_seconds()
        for seed in seeds:
            mix, spent = Mix(seed, worker.selection(options.pipelines[0]), options.reproducers), to_start
            for index in itertools.count():
                if spent > limit:
                    cells.append(MISSED)
                    break
                before = cpu_seconds()
                source, program = mix.at(index)
                outcome = program and worker.check(program, options.pipelines[0], [], written, math.inf)
                cost = cpu_seconds() - before
                if outcome and outcome.unexplained and not shows_unmodified(outcome.unexplained, worker):
                    cells.append(f"{spent:.0f} ({source}, {index})")
                    break
                spent += cost
    return cells


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(FAULTS)), metavar="[NAME]...")
@click.option("--seed", "seeds", type=int, multiple=True, default=(0, 1, 2), show_default=True)
@click.option("--pipeline", help="[default: aot for a fault before Inductor's decompositions, and else triton]")
@click.option("--seconds", default=float(CPU_SECONDS), show_default=True, help="CPU seconds for each seed.")
@click.option("--jobs", default=2, show_default=True)
def main(names: tuple[str, ...], seeds: tuple[int, ...], pipeline: str | None, seconds: float, jobs: int) -> None:
    names = names or tuple(FAULTS)
    chosen = [pipeline or ("triton" if stage_of(name) in ("decomposition", "inductor") else "aot") for name in names]
    click.echo(f"| Fault | Pipeline | {' | '.join(f'Seed {seed}' for seed in seeds)} |\n{'|---' * (2 + len(seeds))}|")
    missed = []
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = pool.map(detections, names, chosen, itertools.repeat(seeds), itertools.repeat(seconds))
        for name, on, cells in zip(names, chosen, rows, strict=True):
            click.echo(f"| `{name}` | {on} | {' | '.join(cells)} |")
            missed += [name] if MISSED in cells else []
    if missed:
        raise click.ClickException(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
