"""Finds the smallest submodule that shows a difference alone, on the inputs and cotangents that it really received."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import torch

from ..errors import CannotTell
from ..under_test.torch_internals import in_backward
from . import internals
from .attempts import Case
from .calls import Call, Use
from .judging import Difference
from .probing import Probe, Shown
from .recording import Record, Recorder, calling_line
from .running import observe

# A module that a loop calls gets this many tries.
_MOST_CALLS = 3


@dataclass(frozen=True)
class Submodule:
    path: str
    module: torch.nn.Module
    # Where it is called, as `path:number`.
    called_at: str


def narrowing(probe: Probe, shown: Shown) -> Iterator[tuple[Submodule, Shown]]:
    """Each is inside the one before."""
    paths = {id(module): path for path, module in shown.case.call.snapshot.modules.items()}
    while found := _child_that_shows(probe, shown, paths):
        yield found
        shown = found[1]


def _child_that_shows(probe: Probe, parent: Shown, paths: dict[int, str]) -> tuple[Submodule, Shown] | None:
    settings = parent.case.settings
    # Or a layer that is called after one of another size would be compiled with dynamic shapes.
    static = settings.with_options(dynamic=False) if settings.options.get("dynamic") is None else settings
    for record in _likeliest_first(_children(parent.case, paths), parent.difference, parent.case.call):
        if probe.is_late:
            return None
        call = replace(record.call, use=Use(record.call.use.cotangents))
        # Layers of one class share a compile.
        if (case := probe.case_of(call, static)) and (shown := probe.shows(case, afresh=False)):
            return record.tag, replace(shown, case=case.under(settings))
    return None


def _children(case: Case, paths: dict[int, str]) -> list[Record[Submodule]]:
    """The calls of modules that an eager run makes directly, in order."""
    started: list[Submodule] = []
    records: list[Record[Submodule]] = []
    recorder = Recorder(records.append, lambda *_: False)
    whole = case.call.snapshot.model
    whole = getattr(whole, "__self__", whole)
    call_module, is_inside = torch.nn.Module.__call__, False

    def noting(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        nonlocal is_inside
        # A higher-order op traces its body even in eager.
        if is_inside or torch.compiler.is_compiling() or module is whole or id(module) not in paths:
            return call_module(module, *args, **kwargs)
        run = functools.partial(call_module, module, *args, **kwargs)
        is_recomputed = in_backward() and internals.has_saved_tensor_hooks()
        is_inside, before = True, len(started)
        try:
            if is_recomputed or sum(each.module is module for each in started) >= _MOST_CALLS:
                return run()
            started.append(Submodule(paths[id(module)], module, calling_line()))
            return recorder.record(started[-1], module, args, kwargs, run)
        except CannotTell:
            del started[before:]
            return run()
        finally:
            is_inside = False

    with mock.patch.object(torch.nn.Module, "__call__", noting), recorder.watching_backward():
        observe(case.judge.reference.call, case.judge.backward)
    recorder.hand_over(also_open=True)
    positions = {id(each): position for position, each in enumerate(started)}
    return sorted(records, key=lambda record: positions[id(record.tag)])


def _likeliest_first(records: list[Record[Submodule]], first: Difference, parent: Call) -> list[Record[Submodule]]:
    """The backward pass reaches the first wrong gradient in the faulty module, or just after it has left that."""
    wrong = first.place.tensors[0] if first.place else ""
    paths = {id(module): path for path, module in parent.snapshot.modules.items()}
    owns = [wrong.startswith(f"{paths.get(id(record.tag.module))}.") for record in records]
    start = owns.index(True) if True in owns else 0
    ordered = records[start:] + records[:start][::-1]
    # Each of PyTorch's own layers is well tested alone.
    return sorted(ordered, key=lambda record: _is_plain_layer(record.tag.module))


def _is_plain_layer(module: torch.nn.Module) -> bool:
    return type(module).__module__.startswith("torch.") and next(module.children(), None) is None
