"""Workers as Ray actors. Nodes need gradsift and the PyTorch under test, and share no files with this machine."""

import asyncio
import importlib.metadata
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import ray
import ray.exceptions
from msgspec.structs import replace

from ..errors import CannotRun
from . import tasks
from .options import Options
from .pool import Host, WorkerLost

_PLACING_SECONDS = 600


class _Actor:
    def __init__(self, preloads: dict[str, bytes], release: str, drivers_python: str) -> None:
        self._release, self._drivers_python = release, drivers_python
        self._folder = tempfile.TemporaryDirectory(prefix="preloads-")
        self._copies: dict[str, str] = {}
        for number, (path, content) in enumerate(preloads.items()):
            copy = Path(self._folder.name, str(number), Path(path).name)
            copy.parent.mkdir()
            copy.write_bytes(content)
            self._copies[path] = str(copy)

    def perform(self, task: Callable[..., Any], options: Options, *args: Any) -> tuple[Any, float]:
        if (release := importlib.metadata.version("gradsift")) != self._release:
            raise CannotRun(f"a Ray node has gradsift {release}, and this machine has {self._release}")
        target = replace(options.target, copies=self._copies)
        if target.python == self._drivers_python:
            target = replace(target, python=sys.executable)
        return tasks.timed(task, replace(options, target=target), *args)

    def placed(self) -> None:
        pass


class _RayHost:
    def __init__(self, actor: Any) -> None:
        self._actor: Any = actor
        self._placed = False

    async def perform(self, task: Callable[..., Any], options: Options, *args: Any) -> tuple[Any, float]:
        try:
            if not self._placed:
                await asyncio.wait_for(asyncio.ensure_future(self._actor.placed.remote()), _PLACING_SECONDS)
                self._placed = True
            return await self._actor.perform.remote(task, options, *args)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, CannotRun):
                raise error.cause from None
            raise
        except TimeoutError:
            raise CannotRun(f"the Ray cluster had no room for a worker in {_PLACING_SECONDS} seconds") from None
        except ray.exceptions.RayError as error:
            raise WorkerLost(f"Ray lost the worker: {error}") from error

    def close(self) -> None:
        # Unlike `ray.kill`, this lets an idle actor remove its files.
        self._actor = None


def _connect(address: str) -> None:
    quiet: Any = {"log_to_driver": False, "logging_level": "ERROR"}
    try:
        if address == "local":
            # Even with usage statistics off, this server would ask the clouds' metadata addresses where it runs.
            with mock.patch("ray._private.node.Node.start_api_server"):
                ray.init(address, include_dashboard=False, **quiet)
        else:
            ray.init(address, **quiet)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        what = "start Ray" if address == "local" else f"join the Ray cluster at {address}"
        raise CannotRun(f"cannot {what}: {error}") from error


@contextmanager
def on_ray(address: str, options: Options, workers: int | None) -> Iterator[tuple[Callable[[], Host], int]]:
    """By default there is a worker for each GPU, if those are used, or else for each CPU."""
    _connect(address)
    try:
        cpus, gpus = (int(ray.available_resources().get(name, 0)) for name in ("CPU", "GPU"))
        if options.target.device == "cuda" and not gpus:
            raise CannotRun("--device cuda: the Ray cluster has no free GPU")
        gpus = 0 if options.target.device == "cpu" else gpus
        workers = workers or min(cpus, gpus or cpus)
        if not 0 < workers <= cpus:
            raise CannotRun(f"the Ray cluster has {cpus} free CPUs, and each of {workers or 'the'} workers needs one")
        share = 1 / math.ceil(workers / gpus) if gpus else 0
        actor: Any = ray.remote(num_cpus=1, num_gpus=share)(_Actor)
        preloads = {path: Path(path).read_bytes() for path in options.target.preloads}
        release = importlib.metadata.version("gradsift")
        yield lambda: _RayHost(actor.remote(preloads, release, sys.executable)), workers
    finally:
        ray.shutdown()
