"""Starts a new worker's launcher before the worker has imported torch, so that the two imports overlap."""

import contextlib
import gc

from ..errors import CannotRun
from ..run.processes import Launcher
from ..run.target import Target

_started: list[Launcher] = []


def begin(target: Target) -> None:
    """The first thing that a worker's process does. Nothing that this module imports at its top imports torch."""
    # Its first task will meet the error again, and can report it.
    with contextlib.suppress(CannotRun):
        _started.append(Launcher(target))
    # An import makes millions of objects and little garbage.
    gc.disable()
    from . import tasks

    tasks.end_with_parent()
    gc.freeze()
    gc.enable()


def launcher_for(target: Target) -> Launcher:
    return _started.pop() if _started and _started[0].target == target else Launcher(target)
