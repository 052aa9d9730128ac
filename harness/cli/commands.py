"""The verbs of the `gradsift` command. Each imports what it needs, so that `--help` does not wait for torch."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..campaign.flags import FLAGS
from ..errors import CannotRun
from ..run.pipelines import PIPELINES, need_triton

_DEFAULT_SECONDS = 300
_DEFAULT_SIZE = 2
_POSITIVE = click.IntRange(min=1)

_max_time = functools.partial(click.option, "--max-time", type=click.FloatRange(0, min_open=True), metavar="SECONDS")
_path = click.argument("path", type=click.Path(path_type=Path))
_seconds = functools.partial(
    click.option, type=click.FloatRange(0, min_open=True), show_default=True, metavar="SECONDS"
)
_out = click.option("--out", type=click.Path(path_type=Path), default="gradsift-out", show_default=True, metavar="DIR")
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


def _shard(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    """Schedulers count from 0 or from 1, so shard 0 is shard N."""
    if text is None:
        return None
    if not (parts := re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)) or not 0 < int(parts[2]) >= int(
        parts[1]
    ):
        raise click.BadParameter(f"it takes I/N with I from 1 to N, such as 1/4, not {text!r}")
    return int(parts[1]) or int(parts[2]), int(parts[2])


def _search_flags(verb: Any) -> Any:
    """Those that `fuzz` and `sweep` share."""
    flags = [
        click.option("--max-examples", type=_POSITIVE, metavar="N", help="Stop after this many programs."),
        click.option("--max-failures", type=_POSITIVE, metavar="N", help="Stop after this many distinct new findings."),
        _seed,
        click.option("--workers", type=_POSITIVE, metavar="N", help="[default: one for each core]"),
        _flags(*FLAGS),
        click.option("--shard", callback=_shard, metavar="I/N", help="Take only this part of the sweep."),
        click.option("--ray", metavar="ADDRESS|local", help="Run the workers on a Ray cluster."),
        click.option("--resume", is_flag=True, help="Carry on with the folder's latest run."),
        _out,
    ]
    return functools.reduce(lambda decorated, flag: flag(decorated), reversed(flags), verb)


@gradsift.command()
@_max_time(help=f"Bounds the search.  [with no bound: {_DEFAULT_SECONDS}]")
@click.option("--with-sweep", is_flag=True, help="Give every other turn to the folder's sweep, from where it stopped.")
@_search_flags
def fuzz(with_sweep: bool, **flags: Any) -> int:
    """Generate models, compile them, and report what differs from eager and JAX.

    The pipeline is triton unless others are named. Exits 1 if there is a new finding.
    """
    from .searching import Search

    return Search.of(**flags).fuzz(with_sweep, _DEFAULT_SECONDS)


@gradsift.command()
@click.option(
    "--size", type=int, metavar="N", help=f"Steps plus departures from the default.  [default: {_DEFAULT_SIZE}]"
)
@_max_time(help="Stop early.")
@_search_flags
def sweep(size: int | None, **flags: Any) -> int:
    """Check every program up to a size, smallest first.

    On each pipeline that is named, or else on triton. Exits 1 if there is a new finding.
    """
    from .searching import Search

    return Search.of(**flags).sweep(size, _DEFAULT_SIZE)


@gradsift.command(context_settings={"allow_interspersed_args": False})
@_out
@click.option("--calls", type=_POSITIVE, default=3, show_default=True, metavar="N", help="Of each compiled thing.")
@_seconds("--patience", default=60, help="Stop the script after so long with nothing new to check.")
@_seconds("--hang-after", default=180, help="A compile that makes no progress for so long hangs.")
@click.option(
    "--max-time",
    type=click.FloatRange(0),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="Bounds the search for the submodule, the repro and the cause of a difference.",
)
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARG]...")
def check(out: Path, hang_after: float, **request: Any) -> int:
    """Run your own script, and check the first calls of all that it compiles against eager.

    Exits 0 if they agree, 1 if one differs, and 2 if that could not be told.
    """
    from ..own_model.script.command import check_script
    from ..own_model.script.messages import Request

    return check_script(Request(**request), out, hang_after)


@gradsift.command()
@_seed
@click.option("--max-examples", type=_POSITIVE, default=1, show_default=True, metavar="N")
@_flags("focus", "exclude", "ops")
def generate(seed: int | None, max_examples: int, ops: tuple[str, ...], **chosen: Any) -> None:
    """Print programs as Python."""
    from ...oracles import to_python
    from ...strategies.sources.mix import Mix
    from ..campaign.options import make_selection, make_target, reading_tables, reproducers_of
    from ..store.known_file import load
    from .searching import fresh_unless

    make_target(ops=ops)
    seed = fresh_unless(seed)
    mix = Mix(seed, make_selection(**chosen), reproducers_of(load(None)))
    for index in range(max_examples):
        with reading_tables():
            program = mix.at(index).program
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

    for finding in (finding for finding in findings if finding.program):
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
