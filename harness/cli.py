"""The `gradsift` command. Each verb imports what it needs, so that `--help` does not wait for torch."""

import math
import os
import secrets
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

import click

from .errors import CannotRun
from .finding import GONE, SHOWS
from .pipelines import PIPELINES, need_triton

_DEFAULT_SECONDS = 300
_POSITIVE = click.IntRange(min=1)
_SECONDS = click.FloatRange(min=0, min_open=True)

_path = click.argument("path", type=click.Path(path_type=Path))
_seed = click.option("--seed", type=int, default=lambda: secrets.randbelow(10**9), help="[default: a fresh one]")
_python = click.option("--python", metavar="EXE", help="The interpreter whose torch is tested.  [default: this one]")
_device = click.option("--device", type=click.Choice(["cpu", "cuda"]), help="[default: cuda if there is a GPU]")
_preload = click.option(
    "--preload", "preloads", metavar="FILE", multiple=True, help="Python that the subject runs first."
)
_pipeline = click.option("--pipeline", "pipelines", type=click.Choice(list(PIPELINES)), multiple=True)
_focus = click.option("--focus", metavar="CONSTRUCT|OP", multiple=True, help="Put it in nearly every program.")
_exclude = click.option("--exclude", metavar="CONSTRUCT|OP", multiple=True, help="Leave it out.")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gradsift")
def gradsift() -> None:
    """Find wrong gradients in PyTorch's compiler."""


@gradsift.command()
@click.option(
    "--max-time", type=_SECONDS, metavar="SECONDS", help=f"Bounds the search.  [with no bound: {_DEFAULT_SECONDS}]"
)
@click.option("--max-examples", type=_POSITIVE, metavar="N", help="Stop after this many programs.")
@click.option("--max-failures", type=_POSITIVE, metavar="N", help="Stop after this many distinct new findings.")
@_seed
@click.option("--workers", type=_POSITIVE, metavar="N", help="[default: one for each core]")
@_pipeline
@_focus
@_exclude
@_device
@_python
@click.option("--baseline", metavar="EXE", help="What also shows on this torch is preexisting, and fails nothing.")
@_preload
@click.option("--known", "known_file", metavar="FILE|none", help="More known findings, or not even the shipped ones.")
@click.option("--out", type=click.Path(path_type=Path), default="gradsift-out", show_default=True, metavar="DIR")
def fuzz(
    max_time: float | None,
    max_examples: int | None,
    max_failures: int | None,
    seed: int,
    workers: int | None,
    out: Path,
    **what: Any,
) -> int:
    """Draw models, compile them, and report what differs from eager and JAX.

    The pipeline is triton unless others are named. Exits 1 if there is a new finding.
    """
    import psutil

    from .campaign import Budget, Campaign
    from .console import Display
    from .options import make_options

    if max_time is not None and math.isnan(max_time):
        raise CannotRun("--max-time must be a number")
    seconds = max_time or (math.inf if max_examples or max_failures else _DEFAULT_SECONDS)
    budget = Budget(seconds, max_examples or math.inf, max_failures or math.inf)
    options = make_options(**what)
    with Display() as display:
        summary = Campaign(options, budget, seed, out, display).run(
            workers or len(psutil.Process().cpu_affinity() or [0])
        )
    if summary.new:
        return 1
    if not summary.checked and not summary.hits:
        raise CannotRun("nothing was checked; `gradsift doctor` may say why")
    return 2 if summary.internal_errors else 0


@gradsift.command()
@_seed
@click.option("--max-examples", type=_POSITIVE, default=1, show_default=True, metavar="N")
@_focus
@_exclude
def generate(seed: int, max_examples: int, focus: tuple[str, ...], exclude: tuple[str, ...]) -> None:
    """Print programs as Python."""
    from ..oracles import to_python
    from ..strategies.seeded import seeded_program
    from .options import make_selection

    selection = make_selection(focus, exclude)
    for index in range(max_examples):
        program = seeded_program(seed, index, selection)
        click.echo(f"# seed {seed}, program {index}\n{to_python(program) if program else '# the draw was rejected'}")


@gradsift.command()
@_path
@click.option("--python", "pythons", metavar="EXE", multiple=True, help="Repeat it to compare builds.")
@_device
@_preload
def replay(path: Path, pythons: tuple[str, ...], device: str | None, preloads: tuple[str, ...]) -> int:
    """Run a finding, or a folder of them, on one or more torch builds. Exits 1 if one still shows."""
    from .folder import find_findings
    from .options import make_target

    findings = list(find_findings(path).values())
    triton = any(finding.uses_triton for finding in findings)
    targets = [make_target(python, device, preloads, triton) for python in pythons or [None]]
    if not findings:
        click.echo(f"{path} has no findings")
        return 0
    from . import replay as replaying
    from .console import replay_table

    for finding in findings:
        replaying.require_valid(finding)
    columns = [replaying.replay(findings, target) for target in targets]
    click.echo(replay_table(findings, columns))
    if not preloads and (stored := sorted({path for finding in findings for path in finding.preloads})):
        click.echo(f"Found with a preload that was not run now: {', '.join(stored)}. Pass --preload to run it.")
    answers = {answer for _, column in columns for answer in column}
    if answers.isdisjoint({SHOWS, GONE}):
        raise CannotRun("no finding could be run")
    return int(SHOWS in answers)


@gradsift.command()
@_path
@click.option("--max-time", type=_SECONDS, default=600, show_default=True, metavar="SECONDS")
@_python
@_device
@_preload
def shrink(path: Path, max_time: float, python: str | None, device: str | None, preloads: tuple[str, ...]) -> None:
    """Carry on shrinking a stored finding, and rewrite it in place."""
    from .console import finding_block
    from .folder import one_finding
    from .options import make_target

    place, finding = one_finding(path)
    target = make_target(python, device, preloads, need_triton([finding.pipeline]))
    from .replay import require_valid, shrink_further

    require_valid(finding)
    click.echo(finding_block(shrink_further(place, finding, target, max_time), place))


@gradsift.command()
@_path
@click.option("--known", "file", type=click.Path(path_type=Path), default="gradsift-known.toml", show_default=True)
def accept(path: Path, file: Path) -> None:
    """Add a finding to your own known-findings file."""
    from . import known
    from .folder import one_finding

    _, finding = one_finding(path)
    added = known.accept(finding, file)
    click.echo(f"{finding.id} is {'now' if added else 'already'} in {file}; pass --known {file} to use it")


@gradsift.command()
@_pipeline
@_python
@_device
@_preload
def doctor(pipelines: tuple[Any, ...], python: str | None, device: str | None, preloads: tuple[str, ...]) -> int:
    """Check that each pipeline, or those named, works here."""
    from .options import make_target

    target = make_target(python, device, preloads, need_triton(pipelines or PIPELINES))
    from .doctor import examine

    healthy = True
    for check, problem in examine(target, pipelines):
        click.echo(f"FAILED  {check}: {problem}" if problem else f"ok      {check}")
        healthy &= problem is None
    return 0 if healthy else 2


def main() -> None:
    # A scheduler's request to stop is handled like Ctrl-C, so that the summary is written.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    try:
        code = gradsift.main(standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = 2
    except (CannotRun, click.ClickException) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        click.echo(f"gradsift: {' '.join(message.splitlines())}", err=True)
        code = 2
    except click.Abort:
        click.echo("gradsift: interrupted", err=True)
        code = 130
    except Exception:
        # Python's own exit code for this would be 1, which means a finding.
        traceback.print_exc()
        code = 2
    sys.exit(code)
