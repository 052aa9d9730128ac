"""What to test, as the command line and pytest both say it."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ...strategies.generate.swarm import EVERYTHING, Selection, named_selection
from ...strategies.tables.catalog import TablesUnreadable
from ..aim.candidates import selections_for
from ..aim.request import Request, make_request, op_named
from ..aim.sites import Aim, locate
from ..errors import CannotRun
from ..run.compiler_settings import beyond, lacking, misfit
from ..run.failures import storable
from ..run.jax_process import JAX
from ..run.pipelines import BACKEND_NAME, PIPELINES, BackendConfig, Pipeline, need_triton, pipeline_config
from ..run.processes import Launcher
from ..run.target import Build, Target
from ..run.user_ops import load_ops
from ..store.known_file import Known, load
from .head_start import launcher_for

Paths = Sequence[str]


class Options(msgspec.Struct, frozen=True):
    target: Target
    pipelines: tuple[Pipeline, ...]
    baseline: str | None
    known: tuple[Known, ...]
    selection: Selection = EVERYTHING
    known_file: str | None = None
    request: Request = Request()

    def top(self, pipeline: Pipeline) -> BackendConfig:
        return pipeline_config(pipeline, self.target.backend)

    def pipeline_of(self, index: int) -> Pipeline:
        """Programs take turns."""
        return self.pipelines[index % len(self.pipelines)]

    def swept_pipelines(self, alone: bool) -> tuple[Pipeline, ...]:
        """A sweep runs every program on each. Beside `fuzz` it has only the first."""
        return tuple(dict.fromkeys(self.pipelines if alone else self.pipelines[:1]))

    @property
    def reproducers(self) -> list[str]:
        return reproducers_of(self.known)

    @property
    def relevant_known(self) -> list[Known]:
        """The entries at a stage that these pipelines have."""
        tops = [self.top(name) for name in self.pipelines]
        return [known for known in self.known if any(map(known.entry.runs_in, tops))]


def reproducers_of(known: Sequence[Known]) -> list[str]:
    return [reproducer.stored_program for each in known for reproducer in each.entry.reproducers]


def interpreter(name: str | None) -> str:
    """Not resolved through links: a virtual environment's python is one."""
    found = shutil.which(os.path.expanduser(name)) if name is not None else sys.executable
    if found is None:
        raise CannotRun(f"there is no Python interpreter at {name}")
    return os.path.abspath(found)


def make_target(
    python: str | None = None, device: str | None = None, preloads: Paths = (), triton: bool = False, ops: Paths = ()
) -> Target:
    """Also registers the ops."""
    for path in (*preloads, *ops):
        if not Path(path).is_file():
            raise CannotRun(f"the preload {path} is not a file")
        if storable(where := os.path.abspath(path)) != where:
            raise CannotRun(f"the path of the preload {path} is not UTF-8, so a finding could not name it")
    files, op_files = (tuple(dict.fromkeys(map(os.path.abspath, paths))) for paths in ([*preloads, *ops], ops))
    target = Target(interpreter(python), device, files, triton, op_files)
    load_ops(op_files)
    return target


def make_selection(focus: Sequence[str], exclude: Sequence[str]) -> Selection:
    try:
        return named_selection(focus, exclude)
    except ValueError as error:
        raise CannotRun(str(error)) from error


@contextlib.contextmanager
def reading_tables() -> Iterator[None]:
    """They are read when the first program needs them."""
    try:
        yield
    except TablesUnreadable as error:
        raise CannotRun(str(error)) from error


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
    cover: Sequence[str] = (),
    ops: Sequence[str] = (),
    backend: str | None = None,
) -> Options:
    chosen: tuple[Pipeline, ...] = tuple(pipelines) or ("triton",)
    if unknown := [name for name in chosen if name not in PIPELINES]:
        raise CannotRun(f"there is no pipeline named {unknown[0]!r}")
    if backend and not {"cudagraphs", "torchscript"}.isdisjoint(chosen):
        raise CannotRun("--backend builds on the triton, cpp or aot pipeline")
    if backend and not re.match(BACKEND_NAME, backend):
        raise CannotRun(f"--backend takes the name that a backend was registered under, not {backend!r}")
    target = replace(make_target(python, device, preloads, need_triton(chosen), ops), backend=backend)
    request = make_request(focus, cover, has_baseline=bool(baseline))
    selection = make_selection([name for name in focus if not op_named(name)], exclude)
    for pipeline in chosen:
        if contradiction := replace(selection, exclude=beyond(pipeline)).contradiction():
            raise CannotRun(f"{contradiction}, as it is from the {pipeline} pipeline")
    known = tuple(load(known_file))
    where = os.path.abspath(known_file) if known_file not in (None, "none") else known_file
    return Options(target, chosen, baseline and interpreter(baseline), known, selection, where, request)


class Launchers:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.main = launcher_for(options.target)
        self.baseline = Launcher(replace(options.target, python=options.baseline)) if options.baseline else None
        self._both = [self.main, self.baseline] if self.baseline else [self.main]

    def ready(self) -> Build:
        """Raises CannotRun if JAX does not work, or either PyTorch is unfit for the options."""
        JAX.release()
        for launcher in self._both:
            for pipeline in self._options.pipelines:
                if unfit := misfit(pipeline, launcher.build):
                    raise CannotRun(unfit)
            if missing := sorted(lacking(launcher.build).intersection(self._options.selection.focus)):
                raise CannotRun(f"{missing[0]} cannot run on torch {launcher.build.torch}")
            if launcher.build.device != self.main.build.device:
                raise CannotRun("only one of the two builds sees a GPU; add --device cpu")
        return self.main.build

    def locate(self) -> Aim:
        """Raises CannotRun if the PyTorch under test lacks something that the options aim at."""
        options = self._options
        aim = locate(options.request, self.main, self.baseline) if options.request else Aim()
        if any(site.ops for site in aim.sites):
            # Its maps are derived now and cached, or every worker would do that in the time meant for the search.
            with reading_tables():
                selections_for([], replace(options.selection, tables_of=options.target.python))
        return aim

    @property
    def lacking(self) -> set[str]:
        """What either PyTorch cannot run."""
        return {name for launcher in self._both for name in lacking(launcher.build)}

    def close(self) -> None:
        for launcher in self._both:
            launcher.close()
