"""Runs the same programs through gradsift, a process that only compiles them, and the loop that a user would write.

Prints CPU seconds with children included. First come the commands `fuzz` and `sweep`, after their first verdict. Then
for long programs come peak memory, gradsift's time by phase, the compiler's lines covered, and how it scales.
A count of 0 leaves its part out.
"""

import itertools
import multiprocessing
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, wait
from typing import Any

import click
import contenders
import scaling

PIPELINES = ("aot", "triton", "cpp")
_COUNT = click.IntRange(min=0)


def apart(contender: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    """Its result in a new process, and the peak of its memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        running, peak = pool.submit(contender, *args), 0.0
        while wait([running], timeout=2).not_done:
            peak = max(peak, scaling.megabytes() / 1000)
        return running.result(), peak


def row(name: str, score: contenders.Score, peak: float) -> None:
    total = score.seconds.total()
    checked = ["", ""] if score.checked is None else [score.checked, f"{score.checked / total:.3f}"]
    phases = ", ".join(f"{phase} {seconds / total:.0%}" for phase, seconds in score.seconds.most_common())
    cells = [name, f"{total:.0f}", *checked, f"{peak:.1f}", phases if score.jobs else ""]
    click.echo(f"| {' | '.join(map(str, cells))} |")


def print_commands(pipelines: Iterable[str], seed: int, examples: int) -> None:
    columns = ["Programs", "Checked", "New findings", "CPU s", "Checked per CPU s", "Floor CPU s", "Times the floor"]
    click.echo(f"| | {' | '.join(columns)} | First verdict |\n" + "|---" * 9 + "|")
    for pipeline, verb in itertools.product(pipelines, ("sweep", "fuzz")):
        samples = scaling.watch(verb, pipeline, seed, examples)
        first, last = samples[0].summary, samples[-1].summary
        seconds, checked = last.cpu_seconds - first.cpu_seconds, last.checked - first.checked
        cells = [last.programs - first.programs, checked, len(last.new), f"{seconds:.1f}"]
        cells += [f"{checked / seconds:.2f}" if seconds else "", "", ""]
        if verb == "sweep" and seconds:
            floor, _ = apart(contenders.floor_of_sweep, pipeline, seed, first.programs, last.programs)
            checking = last.checking_seconds - first.checking_seconds
            cells[-2:] = f"{floor:.1f}", f"{seconds / floor:.2f} (first checks {checking / floor:.2f})"
        start = f"{samples[0].seconds:.1f} s ({first.cpu_seconds:.1f} CPU s)"
        click.echo(f"| `{verb}`, `{pipeline}` | {' | '.join(map(str, cells))} | {start} |")


def print_long_run(seed: int, examples: int) -> None:
    samples = scaling.watch("sweep", "aot", seed, examples, with_sizes=True)
    click.echo("\n| Programs of a sweep | CPU s for each | Peak memory, MB | Peak disk, MB |\n" + "|---" * 4 + "|")
    last = samples[0].summary
    for _, tenth in itertools.groupby(samples, lambda sample: (sample.summary.programs - 1) * 10 // examples):
        part = list(tenth)
        first, last = last, part[-1].summary
        if programs := last.programs - first.programs:
            cost = (last.cpu_seconds - first.cpu_seconds) / programs
            memory, disk = max(each.memory for each in part), max(each.disk for each in part)
            click.echo(f"| {first.programs:,} to {last.programs:,} | {cost:.3f} | {memory:.0f} | {disk:.1f} |")


def print_contenders(seed: int, examples: int, pipelines: tuple[str, ...], plain: bool, lines: bool) -> None:
    click.echo("\n| Long programs | CPU s | Checked | Checked per CPU s | Peak GB | Phases |\n" + "|---" * 6 + "|")
    jobs = {}
    for pipeline in pipelines:
        score, peak = apart(contenders.gradsift, pipeline, seed, examples)
        jobs[pipeline] = score.jobs
        row(f"gradsift, `{pipeline}`", score, peak)
        row(f"floor, `{pipeline}`", *apart(contenders.floor, pipeline, score.jobs))
    if plain:
        row("plain loop", *apart(contenders.plain_loop, jobs[pipelines[-1]]))
    if lines:
        click.echo(f"\n| Lines covered | {' | '.join(f'`{name}`' for name in contenders.PACKAGES)} |\n{'|---' * 4}|")
        for pipeline in pipelines:
            covered, _ = apart(contenders.lines_covered, pipeline, jobs[pipeline])
            click.echo(f"| `{pipeline}` | {' | '.join(f'{covered[name]:,}' for name in contenders.PACKAGES)} |")


def print_scaling(seed: int, examples: int) -> None:
    click.echo(f"\n`gradsift --help`: {scaling.help_seconds():.2f} s")
    (short, long), _ = apart(scaling.harness_seconds, [4, 40])
    click.echo(f"The harness on 20 and 200 steps: {short:.2f} and {long:.2f} CPU s ({long / short:.1f} times)")
    one, two = (scaling.search_seconds(seed, 2 * examples, workers) for workers in (1, 2))
    click.echo(f"{2 * examples} programs on one and two workers: {one:.0f} and {two:.0f} s ({one / two:.2f} times)")


@click.command(help=__doc__)
@click.option("--seed", default=0, show_default=True)
@click.option("--programs", type=_COUNT, default=300, show_default=True, help="For each of `fuzz` and `sweep`.")
@click.option("--long-run", type=_COUNT, default=0, help="Programs of a sweep to watch for growth, such as 10000.")
@click.option("--examples", type=_COUNT, default=30, show_default=True, help="Long programs, after one to warm up.")
@click.option("--pipeline", "pipelines", type=click.Choice(PIPELINES), multiple=True, default=PIPELINES)
@click.option("--plain/--no-plain", default=True, help="The plain loop, which is as slow as cpp.")
@click.option("--lines/--no-lines", default=True, help="The lines covered, which compiles everything again.")
@click.option("--scaling/--no-scaling", "scales", default=True, help="Workers and longer programs.")
def main(
    seed: int,
    programs: int,
    long_run: int,
    examples: int,
    pipelines: tuple[str, ...],
    plain: bool,
    lines: bool,
    scales: bool,
) -> None:
    if programs:
        print_commands([name for name in pipelines if name != "cpp"], seed, programs)
    if long_run:
        print_long_run(seed, long_run)
    if examples:
        print_contenders(seed, examples, pipelines, plain, lines)
    if scales and examples:
        print_scaling(seed, examples)


if __name__ == "__main__":
    main()
