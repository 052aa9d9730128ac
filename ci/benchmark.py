"""Runs the same programs through gradsift, a process that only compiles them, and the loop that a user would write.

Prints CPU seconds with children included, peak memory, gradsift's time by phase, and the compiler's lines covered;
then how long gradsift takes to start, and how it scales with workers and with the length of a program.
"""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from typing import Any

import click
import contenders
import psutil
import scaling

PIPELINES = ("aot", "triton", "cpp")


def _gigabytes() -> float:
    """Of all descendants, with the pages that they share counted once."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e9


def apart(contender: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    """Its result in a new process, and the peak of its memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        running, peak = pool.submit(contender, *args), 0.0
        while wait([running], timeout=2).not_done:
            peak = max(peak, _gigabytes())
        return running.result(), peak


def row(name: str, score: contenders.Score, peak: float) -> None:
    total = score.seconds.total()
    checked = ["", ""] if score.checked is None else [score.checked, f"{score.checked / total:.3f}"]
    phases = ", ".join(f"{phase} {seconds / total:.0%}" for phase, seconds in score.seconds.most_common())
    cells = [name, f"{total:.0f}", *checked, f"{peak:.1f}", phases if score.jobs else ""]
    click.echo(f"| {' | '.join(map(str, cells))} |")


def print_scaling(seed: int, examples: int) -> None:
    click.echo(f"\n`gradsift --help`: {scaling.help_seconds():.2f} s")
    click.echo(f"One program, from start to exit: {scaling.first_verdict_seconds(seed):.0f} s")
    (short, long), _ = apart(scaling.harness_seconds, [4, 40])
    click.echo(f"The harness on 20 and 200 steps: {short:.2f} and {long:.2f} CPU s ({long / short:.1f} times)")
    one, two = (scaling.search_seconds(seed, 2 * examples, workers) for workers in (1, 2))
    click.echo(f"{2 * examples} programs on one and two workers: {one:.0f} and {two:.0f} s ({one / two:.2f} times)")


@click.command(help=__doc__)
@click.option("--seed", default=0, show_default=True)
@click.option("--examples", type=click.IntRange(min=1), default=30, show_default=True, help="After one to warm up.")
@click.option("--pipeline", "pipelines", type=click.Choice(PIPELINES), multiple=True, default=PIPELINES)
@click.option("--plain/--no-plain", default=True, help="The plain loop, which is as slow as cpp.")
@click.option("--lines/--no-lines", default=True, help="The lines covered, which compiles everything again.")
@click.option("--scaling/--no-scaling", "scales", default=True, help="Start-up, workers and longer programs.")
def main(seed: int, examples: int, pipelines: tuple[str, ...], plain: bool, lines: bool, scales: bool) -> None:
    click.echo("| | CPU s | Checked | Checked per CPU s | Peak GB | Phases |\n" + "|---" * 6 + "|")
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
    if scales:
        print_scaling(seed, examples)


if __name__ == "__main__":
    main()
