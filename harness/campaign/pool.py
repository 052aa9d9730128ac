"""The workers of a campaign. Each is a process here or on Ray, which is replaced if it dies."""

import asyncio
import contextlib
import importlib.util
import multiprocessing
import os
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import pebble
import psutil
from msgspec.structs import replace

from ..errors import CannotRun
from . import head_start, tasks
from .options import Options


class WorkerLost(Exception):
    pass


class Host(Protocol):
    """One process that runs tasks."""

    async def perform(self, task: Callable[..., Any], options: Options, *args: Any) -> tuple[Any, float]:
        """The task's answer, and the CPU seconds that the process has used. Raises WorkerLost."""
        ...

    def close(self) -> None: ...


class LocalHost:
    def __init__(self) -> None:
        self._pool: pebble.ProcessPool | None = None

    async def perform(self, task: Callable[..., Any], options: Options, *args: Any) -> tuple[Any, float]:
        if self._pool is None:
            context: Any = multiprocessing.get_context("spawn")
            self._pool = pebble.ProcessPool(1, initializer=head_start.begin, initargs=[options.target], context=context)
        try:
            return await asyncio.wrap_future(self._pool.schedule(tasks.timed, args=[task, options, *args]))
        except pebble.ProcessExpired as error:
            raise WorkerLost(f"the worker died: {error}") from error

    def close(self) -> None:
        if self._pool:
            self._pool.stop()
            self._pool.join()


class WorkerHandle:
    """It holds one process at a time, and keeps account of the CPU time of them all."""

    def __init__(self, spawn: Callable[[], Host], options: Options, number: int) -> None:
        self._spawn, self._host = spawn, spawn()
        self._options = replace(options, target=replace(options.target, slot=number))
        self._earlier_seconds = self._seconds = 0.0
        # Those that the current process has examined.
        self.programs = 0

    @property
    def cpu_seconds(self) -> float:
        return self._earlier_seconds + self._seconds

    async def call(self, task: Callable[..., Any], *args: Any) -> Any:
        """After WorkerLost, this holds a new process."""
        try:
            answer, seconds = await self._host.perform(task, self._options, *args)
        except WorkerLost:
            self.renew()
            raise
        self._seconds = max(self._seconds, seconds)
        return answer

    async def call_with_retry(self, task: Callable[..., Any], *args: Any) -> Any:
        with contextlib.suppress(WorkerLost):
            return await self.call(task, *args)
        try:
            return await self.call(task, *args)
        except WorkerLost as error:
            raise CannotRun(f"twice in a row, {error}") from error

    def renew(self) -> None:
        self._host.close()
        self._host = self._spawn()
        self._earlier_seconds, self._seconds, self.programs = self.cpu_seconds, 0.0, 0

    def close(self) -> None:
        self._host.close()


def worker_pool(
    ray: str | None, options: Options, workers: int | None
) -> AbstractContextManager[tuple[Callable[[], Host], int]]:
    """What starts a worker, and how many to start."""
    if ray is None:
        return contextlib.nullcontext((LocalHost, workers or len(psutil.Process().cpu_affinity() or [0])))
    if importlib.util.find_spec("ray") is None:
        raise CannotRun("--ray needs Ray: install gradsift with its extra, gradsift[ray]")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if ray == "local":
        # Whatever its name says, this keeps Ray on the loopback address on Linux too. It is read on import.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        if "RAY_AUTH_TOKEN_PATH" not in os.environ:
            # Or Ray would store a token in the home folder, which may be read-only.
            os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    from .ray_pool import on_ray

    return on_ray(ray, options, workers)
