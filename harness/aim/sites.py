"""Turns a request into the places to reach in the PyTorch under test, each with hints of what may reach it."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from ..errors import CannotRun
from ..run.marks import Mark
from ..run.processes import ChildDied, ChildProcess, Launcher
from ..store.exercised import Lines
from ..under_test.messages import FileReply, LocateJob, LocateReply
from .changes import changes, line_for
from .hints import OF_OPERANDS, constructs_near
from .request import IN_TORCH, Request, Span

_CPU_LIMIT = 600
# More are another release and no change, and would not fit in a summary.
_MAX_CHANGED = 50_000


class Site(msgspec.Struct, frozen=True):
    """An op, or a function with lines to cover."""

    # The op, or the file.
    name: str
    goals: frozenset[Mark]
    # The other lines of the function. A program that runs a new one has come closer.
    nearby: frozenset[Mark]
    # The aten ops that may lead here, in tiers, and the constructs that may. The likeliest come first.
    ops: list[list[str]]
    constructs: list[str]


class Aim(msgspec.Struct, frozen=True):
    sites: list[Site] = []
    # By file, with no line run yet.
    covered: dict[str, Lines] = {}


def path_of(file: str, launcher: Launcher) -> str:
    """On this machine."""
    if file.startswith(IN_TORCH):
        return os.path.realpath(Path(launcher.build.folders[0], file.removeprefix(IN_TORCH)))
    return os.path.realpath(launcher.target.here([file])[0])


def _name_of(file: str, launcher: Launcher) -> str:
    """The same however the user spelt it."""
    path, torch = Path(path_of(file, launcher)), os.path.realpath(launcher.build.folders[0])
    if path.is_relative_to(torch):
        return IN_TORCH + path.relative_to(torch).as_posix()
    return next((each for each in launcher.target.preloads if path_of(each, launcher) == str(path)), file)


def _lines_of(span: Span, launcher: Launcher) -> range:
    path = path_of(span.file, launcher)
    try:
        count = len(Path(path).read_bytes().splitlines())
    except OSError as error:
        where = "" if os.path.isabs(span.file) else ", and there is no such file in the working directory"
        raise CannotRun(f"--cover: cannot read {path}: {error.strerror}{where}") from error
    first, last = span.lines or (1, count)
    if span.lines and first > count:
        raise CannotRun(f"--cover {span}: that file has only {count} lines")
    return range(first, min(last, count) + 1)


def _changed(launcher: Launcher, baseline: Launcher) -> dict[str, list[int]]:
    folders = [Path(each.build.folders[0]) for each in (baseline, launcher)]
    found: dict[str, list[int]] = {}
    try:
        for name, lines in changes(*folders):
            found[IN_TORCH + name] = lines
            if sum(map(len, found.values())) > _MAX_CHANGED:
                raise CannotRun(
                    f"--cover changed: over {_MAX_CHANGED:,} lines differ; --baseline should lack only the change"
                )
    except OSError as error:
        raise CannotRun(f"--cover changed: cannot read {error.filename}: {error.strerror}") from error
    if not found:
        raise CannotRun(f"--cover changed: no Python code of {folders[1]} differs from the baseline's, {folders[0]}")
    return found


def _ask(launcher: Launcher, job: LocateJob) -> LocateReply:
    with closing(ChildProcess[LocateJob, LocateReply](launcher.fork)) as process:
        try:
            return process.run(job, _CPU_LIMIT)
        except ChildDied as death:
            raise CannotRun(f"the process under test died while it looked for what to aim at: {death.log}") from death


def _sites_in(file: str, path: str, reply: FileReply, named: set[int], changed: set[int]) -> Iterator[Site]:
    source = Path(path).read_text(errors="replace").split("\n")
    for function, ops in reply["functions"]:
        lines = function["lines"]
        wanted = named.intersection(lines)
        inside = changed.intersection(range(function["first"], lines[-1] + 1))
        wanted.update(line_for(number, source[number - 1], lines) for number in inside)
        if wanted:
            goals, nearby = (frozenset((file, line) for line in each) for each in (wanted, set(lines) - wanted))
            constructs = constructs_near(file, function, source, wanted)
            yield Site(file, goals, nearby, ops, [*constructs[:3], *OF_OPERANDS] if ops else constructs)


def locate(request: Request, launcher: Launcher, baseline: Launcher | None) -> Aim:
    named: dict[str, set[int]] = {}
    spans = [(span, _name_of(span.file, launcher), _lines_of(span, launcher)) for span in request.spans]
    for _, file, lines in spans:
        named.setdefault(file, set()).update(lines)
    changed = _changed(launcher, baseline) if request.changed and baseline else {}
    paths = {file: path_of(file, launcher) for file in (*named, *changed)}
    asked = {path: [*named.get(file, ()), *changed.get(file, ())] for file, path in paths.items()}
    reply = _ask(launcher, LocateJob(locate=asked, ops=list(request.ops)))
    for name, nearest in reply["unknown"].items():
        hint = f"; did you mean {nearest!r}?" if nearest else ""
        raise CannotRun(f"torch {launcher.build.torch} has no op named {name!r}{hint}")
    aim = Aim(
        [Site(name, frozenset([name]), frozenset(), ops, [*OF_OPERANDS]) for name, ops in reply["ops"].items()], {}
    )
    for file, path in paths.items():
        if isinstance(found := reply["files"][path], str):
            if file in named:
                raise CannotRun(f"--cover takes a file of Python, and {path} gives {found}")
            # Nothing can import it either.
            continue
        sites = list(_sites_in(file, path, found, named.get(file, set()), set(changed.get(file, ()))))
        lines = sorted({line for site in sites for _, line in site.goals})
        aim.sites.extend(sites)
        aim.covered[file] = Lines(missed=lines, at_import=found["at_import"])  # pyright: ignore[reportArgumentType]
    for span, file, lines in spans:
        if not any(line in lines for line in aim.covered[file].missed):
            raise CannotRun(f"--cover {span}: no line there runs once the file is imported; name a function's body")
    if changed and not any(aim.covered[file].missed for file in changed if file in aim.covered):
        raise CannotRun(f"--cover changed: only lines that run at import differ, in {', '.join(changed)}")
    return aim
