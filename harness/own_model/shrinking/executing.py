"""Runs a graph's source: eagerly for the value of each op, or as a call to check."""

import contextlib
import itertools
import linecache
import sys
import types
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from ....strategies.ir.text import blocks
from ..calls import Action, Call, Use
from ..copying import is_plain
from ..snapshot import Snapshot
from .graph import IMPORTS, SAVED, Graph, Input

SEED = "torch.manual_seed(0)"
_serial = itertools.count()


@contextlib.contextmanager
def _set_up(graph: Graph, after_each: str = "") -> Iterator[tuple[dict[str, Any], dict[str, torch.Tensor]]]:
    """The model's globals, and the caller's variables."""
    # Dynamo imports the module of a function that it traces, and reads its lines.
    module = types.ModuleType(f"gradsift_graph{next(_serial)}")
    source, filename = blocks(["import torch", *IMPORTS], *graph.model(after_each)), f"<{module.__name__}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    sys.modules[module.__name__] = module
    exec(compile(source, filename, "exec"), vars(module))
    variables: dict[str, torch.Tensor] = {}
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus), graph.contexts.in_both_passes():
        torch.default_generator.manual_seed(0)
        if gpus:
            torch.cuda.manual_seed_all(0)
        exec("\n".join(graph.set_up()), {"torch": torch, SAVED: graph.saved}, variables)
        yield vars(module), variables


def values_of(graph: Graph) -> dict[str, Any] | None:
    """Each as it is when it is made, a tensor as an `Input`. None if eager cannot run the graph."""
    values: dict[str, Any] = {}

    def keep(name: str, value: Any) -> None:
        is_tensor = isinstance(value, torch.Tensor) and is_plain(value)
        values[name] = Input(value.detach().contiguous().clone(), value.requires_grad) if is_tensor else value

    try:
        with _set_up(graph, "keep('{0}', {0})") as (scope, variables):
            scope["keep"] = keep
            for name, tensor in variables.items():
                keep(name, tensor)
            with graph.contexts.in_forward():
                scope["model"](*(variables[name] for name in graph.parameters))
    except Exception:
        # Most cuts and changes of size give such a graph.
        return None
    return values


def call_of(graph: Graph, like: Use) -> Call:
    with _set_up(graph) as (scope, variables):
        cotangents = {graph.as_observed(root): variables.pop(name) for root, name in graph.cotangents.items()}
        snapshot = Snapshot(scope["model"], tuple(variables[name] for name in graph.parameters), {}, variables)
    actions = tuple(Action(line, graph.as_observed(name)) for line, name in graph.actions)
    return Call(snapshot, graph.contexts, replace(Use(cotangents, actions), create_graph=like.create_graph))
