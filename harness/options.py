"""What to test, as the command line and pytest both say it."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ..strategies.features import resolve
from ..strategies.swarm import EVERYTHING, Selection
from .compiling import beyond, lacking, misfit
from .errors import CannotRun
from .finding import Pipeline
from .known import Known, load
from .pipelines import PIPELINES, need_triton, rung_for
from .processes import Launcher
from .target import Build, Target


class Options(msgspec.Struct, frozen=True):
    target: Target
    pipelines: tuple[Pipeline, ...]
    baseline: str | None
    known: tuple[Known, ...]
    selection: Selection = EVERYTHING

    @property
    def relevant_known(self) -> list[Known]:
        """The entries at a stage that these pipelines have."""
        tops = [PIPELINES[name] for name in self.pipelines]
        return [k for k in self.known if any(rung_for(k.entry.stage, k.entry.needs_compiled_autograd, t) for t in tops)]


def interpreter(name: str | None) -> str:
    """Not resolved through links: a virtual environment's python is one."""
    found = shutil.which(os.path.expanduser(name)) if name is not None else sys.executable
    if found is None:
        raise CannotRun(f"there is no Python interpreter at {name}")
    return os.path.abspath(found)


def make_target(python: str | None, device: str | None, preloads: Sequence[str], triton: bool) -> Target:
    for path in preloads:
        if not Path(path).is_file():
            raise CannotRun(f"the preload {path} is not a file")
    return Target(interpreter(python), device, tuple(os.path.abspath(path) for path in preloads), triton)


def make_selection(focus: Sequence[str], exclude: Sequence[str]) -> Selection:
    try:
        selection = Selection(*(tuple(dict.fromkeys(map(resolve, names))) for names in (focus, exclude)))
    except ValueError as error:
        raise CannotRun(str(error)) from error
    if contradiction := selection.contradiction():
        raise CannotRun(contradiction)
    return selection


def make_options(
    *,
    python: str | None = None,
    device: str | None = None,
    preloads: Sequence[str] = (),
    pipelines: Sequence[Any] = (),
    baseline: str | None = None,
    known_file: str | None = None,
    focus: Sequence[str] = (),
    exclude: Sequence[str] = (),
) -> Options:
    chosen: tuple[Pipeline, ...] = tuple(pipelines) or ("triton",)
    target = make_target(python, device, preloads, need_triton(chosen))
    selection = make_selection(focus, exclude)
    for pipeline in chosen:
        if contradiction := replace(selection, exclude=beyond(pipeline)).contradiction():
            raise CannotRun(f"{contradiction}, as it is from the {pipeline} pipeline")
    return Options(target, chosen, baseline and interpreter(baseline), tuple(load(known_file)), selection)


class Launchers:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.main = Launcher(options.target)
        self.baseline = Launcher(replace(options.target, python=options.baseline)) if options.baseline else None

    def ready(self) -> Build:
        """Raises CannotRun if either PyTorch is unfit for the options."""
        for launcher in filter(None, (self.main, self.baseline)):
            for pipeline in self._options.pipelines:
                if unfit := misfit(pipeline, launcher.build):
                    raise CannotRun(unfit)
            if missing := sorted(lacking(launcher.build).intersection(self._options.selection.focus)):
                raise CannotRun(f"{missing[0]} cannot run on torch {launcher.build.torch}")
            if launcher.build.device != self.main.build.device:
                raise CannotRun("only one of the two builds sees a GPU; add --device cpu")
        return self.main.build

    @property
    def lacking(self) -> set[str]:
        """What either PyTorch cannot run."""
        return {name for launcher in filter(None, (self.main, self.baseline)) for name in lacking(launcher.build)}

    def close(self) -> None:
        for launcher in filter(None, (self.main, self.baseline)):
            launcher.close()
