"""The verbs of the `gradsift` command. Each imports what it needs, so that `--help` does not wait for torch."""

import functools
import math
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..campaign.flags import FLAGS
from ..errors import CannotRun
from ..run.pipelines import PIPELINES, need_triton

_DEFAULT_SECONDS = 300
_POSITIVE = click.IntRange(min=1)

_max_time = functools.partial(click.option, "--max-time", type=click.FloatRange(0, min_open=True), metavar="SECONDS")
_path = click.argument("path", type=click.Path(path_type=Path))
_seed = click.option("--seed", type=int, help="[default: a fresh one]")


def _flags(*names: str) -> Callable[[Any], Any]:
    def decorate(verb: Any) -> Any:
        for name in reversed(names):
            flag = FLAGS[name]
            choices = list(PIPELINES) if name == "pipeline" else flag.choices
            takes: Any = {"type": click.Choice(choices)} if choices else {"metavar": flag.metavar}
            verb = click.option(f"--{name}", flag.keyword, help=flag.help, multiple=flag.repeats, **takes)(verb)
        return verb

    return decorate


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gradsift")
def gradsift() -> None:
    """Find wrong gradients in PyTorch's compiler."""


@gradsift.command()
@_max_time(help=f"Bounds the search.  [with no bound: {_DEFAULT_SECONDS}]")
@click.option("--max-examples", type=_POSITIVE, metavar="N", help="Stop after this many programs.")
@click.option("--max-failures", type=_POSITIVE, metavar="N", help="Stop after this many distinct new findings.")
@_seed
@click.option("--workers", type=_POSITIVE, metavar="N", help="[default: one for each core]")
@_flags(*FLAGS)
@click.option("--ray", metavar="ADDRESS|local", help="Run the workers on a Ray cluster.")
@click.option("--resume", is_flag=True, help="Carry on with the folder's latest run.")
@click.option("--out", type=click.Path(path_type=Path), default="gradsift-out", show_default=True, metavar="DIR")
def fuzz(
    max_time: float | None,
    max_examples: int | None,
    max_failures: int | None,
    seed: int | None,
    workers: int | None,
    ray: str | None,
    resume: bool,
    out: Path,
    **what: Any,
) -> int:
    """Generate models, compile them, and report what differs from eager and JAX.

    The pipeline is triton unless others are named. Exits 1 if there is a new finding.
    """
    from ..campaign.campaign import Campaign
    from ..campaign.options import make_options
    from ..campaign.pool import worker_pool
    from ..campaign.resume import resumed_options, run_to_resume
    from ..report.console import Display
    from ..store.folder import Folder, locked
    from ..store.summary import Budget

    if max_time is not None and math.isnan(max_time):
        raise CannotRun("--max-time must be a number")
    budget = Budget(max_time if max_time != math.inf else None, max_examples, max_failures)
    bounded = max_time or max_examples or max_failures
    earlier = run_to_resume(Folder(out)) if resume else None
    options = resumed_options(earlier, seed, what) if earlier else make_options(**what)
    with locked(out) as folder:
        budget = budget if bounded else earlier.budget if earlier else Budget(_DEFAULT_SECONDS)
        earlier = earlier and run_to_resume(folder)
        if earlier and earlier.finished and not earlier.is_within(budget):
            # To repeat its result would pass for a result of today's.
            click.echo(f"The run of {earlier.started} has finished, so this is a new one.")
            earlier = None
        seed = earlier.seed if earlier else _fresh_unless(seed)
        with worker_pool(ray, options, workers) as (spawn, workers), Display() as display:
            summary = Campaign(options, budget, seed, folder, display, earlier).run(workers, spawn)
        if summary.new:
            folder.mark_reported(summary.new)
            return 1
    if summary.doubts:
        raise CannotRun("; ".join(summary.doubts))
    return 0


def _fresh_unless(seed: int | None) -> int:
    return secrets.randbelow(10**9) if seed is None else seed


@gradsift.command()
@_seed
@click.option("--max-examples", type=_POSITIVE, default=1, show_default=True, metavar="N")
@_flags("focus", "exclude", "ops")
def generate(seed: int | None, max_examples: int, ops: tuple[str, ...], **chosen: Any) -> None:
    """Print programs as Python."""
    from ...oracles import to_python
    from ...strategies.generate.seeded import seeded_program
    from ..campaign.options import make_selection, make_target

    make_target(ops=ops)
    selection, seed = make_selection(**chosen), _fresh_unless(seed)
    for index in range(max_examples):
        program = seeded_program(seed, index, selection)
        click.echo(f"# seed {seed}, program {index}\n{to_python(program) if program else '# the draw was rejected'}")


@gradsift.command()
@_path
@click.option("--python", "pythons", metavar="EXE", multiple=True, help="Repeat it to compare builds.")
@_flags("device", "preload", "ops")
def replay(path: Path, pythons: tuple[str, ...], **where: Any) -> int:
    """Run a finding, or a folder of them, on one or more torch builds. Exits 1 if one still shows."""
    from ..campaign.options import make_target
    from ..store.finding import GONE, SHOWS
    from ..store.folder import find_findings

    findings = list(find_findings(path).values())
    triton = any(finding.uses_triton for finding in findings)
    targets = [make_target(python, triton=triton, **where) for python in pythons or [None]]
    if not findings:
        click.echo(f"{path} has no findings")
        return 0
    from ..campaign import replay as replaying
    from ..report.console import replay_table

    for finding in findings:
        replaying.require_valid(finding)
    columns = [replaying.replay(findings, target) for target in targets]
    click.echo(replay_table(findings, columns))
    if not targets[0].preloads and (stored := sorted({path for finding in findings for path in finding.preloads})):
        click.echo(f"Found with a preload that was not run now: {', '.join(stored)}. Pass --preload to run it.")
    if others := {finding.device for finding in findings} - {build.device for build, _ in columns}:
        click.echo(f"Found on a device that was not used now. Pass --device {min(others)} to use it.")
    answers = [column for _, column in columns]
    if any(SHOWS in column for column in answers):
        return 1
    for build, column in columns:
        if GONE not in column:
            raise CannotRun(f"no finding could be run on {build.describe()}")
    if open_question := [f.id for f, *row in zip(findings, *answers, strict=True) if GONE not in row]:
        raise CannotRun(f"not every finding could be run: {', '.join(open_question)} may still show")
    return 0


@gradsift.command()
@_path
@_max_time(default=600, show_default=True)
@_flags("python", "device", "preload", "ops")
def shrink(path: Path, max_time: float, **where: Any) -> None:
    """Carry on shrinking a stored finding, and rewrite it in place."""
    from ..campaign.options import make_target
    from ..report.console import finding_block
    from ..store.folder import one_finding

    place, finding = one_finding(path)
    if path.suffix == ".json" and path.is_file() and path.name != "finding.json":
        # The folder of a renamed file is the user's own.
        place /= finding.id
    target = make_target(triton=need_triton([finding.pipeline]), **where)
    from ..campaign.replay import shrink_further

    click.echo(finding_block(shrink_further(place, finding, target, max_time), place))


@gradsift.command()
@_path
@click.option("--known", "file", type=click.Path(path_type=Path), default="gradsift-known.toml", show_default=True)
@click.option("--cure", type=click.Path(path_type=Path), metavar="FILE", help="Python that mends the bug.")
@_flags("ops")
def accept(path: Path, file: Path, cure: Path | None, ops: tuple[str, ...]) -> None:
    """Add a finding to your own known-findings file."""
    from ..campaign.options import make_target
    from ..store import known_file
    from ..store.files import read_text
    from ..store.folder import one_finding

    make_target(ops=ops)
    _, finding = one_finding(path)
    added = known_file.accept(finding, file, read_text(cure) if cure else "")
    # By itself, that name would switch every entry off.
    flag = "./none" if str(file) == "none" else file
    click.echo(f"{finding.id} is {'now' if added else 'already'} in {file}; pass --known {flag} to use it")


@gradsift.command()
@click.argument("path", type=click.Path(path_type=Path), metavar="DIR")
def report(path: Path) -> None:
    """Write a folder's report.html, junit.xml and summary.md again."""
    from ..report.run_report import write_reports
    from ..store.folder import Folder, require_results

    write_reports(Folder(require_results(path)))
    click.echo(path / "report.html")


@gradsift.command()
@click.argument("paths", type=click.Path(path_type=Path), nargs=-1, required=True, metavar="DIR...")
@click.option("--out", type=click.Path(path_type=Path), required=True, metavar="DIR")
def merge(paths: tuple[Path, ...], out: Path) -> None:
    """Join output folders and their duplicates, into a new folder or on top of an earlier one."""
    from ..report.run_report import write_reports
    from ..report.run_report.digest import Digest
    from ..store import merge
    from ..store.folder import Folder, locked, require_results

    distinct = {require_results(path).resolve(): path for path in paths}
    sources = [Folder(path) for place, path in distinct.items() if place != out.resolve()]
    with locked(out) as folder:
        merge.merge([*sources, folder] if out.resolve() in distinct else sources, folder)
        write_reports(folder)
    counts = (
        f"{len(folder.findings)} distinct findings of {len(distinct)} folders, {len(Digest(folder).groups['new'])} new"
    )
    click.echo(f"{counts}; see {out / 'report.html'}")
    for doubt in folder.latest.doubts if folder.latest else ():
        click.echo(f"The merged run is no pass: {doubt}")


@gradsift.command()
@_flags("pipeline", "python", "device", "preload")
def doctor(pipelines: tuple[Any, ...], **where: Any) -> int:
    """Check that each pipeline, or those named, works here."""
    from ..campaign.options import make_target

    target = make_target(triton=need_triton(pipelines or PIPELINES), **where)
    from .doctor import examine

    healthy = True
    for check, problem in examine(target, pipelines):
        click.echo(f"FAILED  {check}: {problem}" if problem else f"ok      {check}")
        healthy &= problem is None
    return 0 if healthy else 2


def run() -> int:
    """Runs the verb that the arguments name, and returns the exit code."""
    try:
        return gradsift.main(standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        raise CannotRun(error.format_message()) from error
    except click.Abort as error:
        raise KeyboardInterrupt from error
