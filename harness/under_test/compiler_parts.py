"""PyTorch's ops, decompositions, lowerings and custom passes: which there are, and which of them a compile meets.

A part is named `aten.add.Tensor`, `decomposition:aten.add.Tensor`, `lowering:aten.add.Tensor` or `pass:SETTING`.
"""

import contextlib
import difflib
import inspect
import sys
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any
from unittest import mock

import torch
import torch._decomp
import torch._dynamo.eval_frame
import torch._inductor.config
import torch._inductor.decomposition
import torch._inductor.lowering
import torch.fx.experimental.proxy_tensor
from torch._inductor.graph import GraphLowering
from torch._ops import OpOverload
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from .messages import CHANGED_GRAPH

_GRAPH_PASSES = (
    *("pre_grad_custom_pass", "joint_custom_pre_pass", "joint_custom_post_pass"),
    *("post_grad_custom_pre_pass", "post_grad_custom_post_pass"),
)
_SCHEDULER_PASSES = ("_pre_fusion_custom_pass", "_post_fusion_custom_pass")
# The ends of files, with a function: an import, and the tracing of Inductor's patterns.
_SETTING_UP = {"_find_and_load": "importlib._bootstrap>", "lazy_init": "pattern_matcher.py"}
# Fake tensors work out a shape by running other ops, which are in no graph.
_INFERRING_SHAPES = {"dispatch": "fake_tensor.py"}


def _is_below(frame: types.FrameType | None, functions: dict[str, str]) -> bool:
    while frame:
        if (file := functions.get(frame.f_code.co_name)) and frame.f_code.co_filename.endswith(file):
            return True
        frame = frame.f_back
    return False


def is_setting_up(frame: types.FrameType) -> bool:
    """Whether it runs for something that PyTorch does once, whatever the program."""
    return _is_below(frame, _SETTING_UP)


def code_of_decompositions() -> set[int]:
    """The ids of Inductor's."""
    functions = map(inspect.unwrap, decompositions().values())
    return {id(function.__code__) for function in functions if isinstance(function, types.FunctionType)}


def decomposes_for_shapes(frame: types.FrameType | None, decomposing: set[int]) -> bool:
    """Whether it is in one of these decompositions, which a fake tensor has called and takes no numbers from."""
    while frame and id(frame.f_code) not in decomposing:
        frame = frame.f_back
    return _is_below(frame, _INFERRING_SHAPES)


def hide_from_dynamo(*functions: Callable[..., Any]) -> None:
    """Dynamo is offered every frame that starts while a compiled function runs."""
    for function in functions:
        torch._dynamo.eval_frame.skip_code(function.__code__)


def decompositions() -> dict[Any, Callable[..., Any]]:
    return {**torch._inductor.decomposition.decompositions, **torch._inductor.decomposition.extra_random_decomps}


def registered() -> Iterator[tuple[str, Callable[..., Any]]]:
    """Each function that PyTorch calls for an op, with the op's name."""
    tables = [decompositions(), torch._inductor.lowering.lowerings, *torch._decomp.global_decomposition_table.values()]
    for table in tables:
        yield from ((str(op), function) for op, function in table.items() if isinstance(op, OpOverload))


def of_preloads(paths: Collection[str]) -> tuple[str, ...]:
    """The passes that are set, and the decompositions and lowerings that these files define."""
    config = torch._inductor.config
    parts = [f"pass:{name}" for name in (*_GRAPH_PASSES, *_SCHEDULER_PASSES) if getattr(config, name, None)]

    def is_theirs(function: Any) -> bool:
        return getattr(getattr(function, "__code__", None), "co_filename", None) in paths

    for kind, table in {"decomposition": decompositions(), "lowering": torch._inductor.lowering.lowerings}.items():
        theirs = [op for op, function in table.items() if is_theirs(inspect.unwrap(function, stop=is_theirs))]
        parts += [f"{kind}:{op}" for op in theirs if isinstance(op, OpOverload)]
    return tuple(parts)


def overloads(name: str) -> list[Any]:
    """Those that `aten.add` or `aten.add.Tensor` stands for. Empty if there is no such op."""
    namespace, op, *overload = name.split(".")
    packet = getattr(getattr(torch.ops, namespace), op, None)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return []
    return [getattr(packet, each) for each in packet.overloads() if overload in ([], [each])]


def nearest_op(name: str) -> str | None:
    """To one that there is not."""
    packet = ".".join(name.split(".")[:2])
    if others := overloads(packet):
        return difflib.get_close_matches(name, [str(op) for op in others], 1, cutoff=0)[0]
    every = (each.partition(".")[0].split("::") for each in torch._C._dispatch_get_all_op_names())
    # Without their namespaces, which would make any two alike. Of two with one name, aten's is kept.
    names = {op: f"{namespace}.{op}" for namespace, op in sorted(every, reverse=True) if namespace in ("aten", "prims")}
    return next((names[op] for op in difflib.get_close_matches(packet.partition(".")[2], names, 1)), None)


def _is_rewritten_before_tracing(op: Any) -> bool:
    # Some overloads are only TorchScript's.
    if not torch._C._dispatch_has_kernel(op.name()):
        return False
    return op._can_decompose() or torch._C.DispatchKey.Autograd in op.py_kernels or op._schema.is_mutable


@contextlib.contextmanager
def noting(watched: Collection[str], met: list[str]) -> Iterator[None]:
    """Adds to `met` those of these parts that a compile meets. An op without an overload stands for all of them."""
    waiting = set(watched)
    proxy_tensor, config = torch.fx.experimental.proxy_tensor, torch._inductor.config
    trace, lower, dispatch = proxy_tensor.proxy_call, GraphLowering.call_function, OpOverload._get_dispatch
    apply_pass = GraphTransformObserver.apply_graph_pass
    early = {op for name in watched if ":" not in name for op in overloads(name) if _is_rewritten_before_tracing(op)}

    def note(*names: str) -> None:
        if (new := waiting.intersection(names)) and not is_setting_up(sys._getframe()):
            waiting.difference_update(new)
            met.extend(new)

    def note_op(op: Any, kind: str | None) -> None:
        if isinstance(op, OpOverload):
            note(str(op), str(op.overloadpacket), *([f"{kind}:{op}"] if kind else []))

    def traced(mode: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
        note_op(op, "decomposition" if op in mode.decomposition_table else None)
        return trace(mode, op, *args, **kwargs)

    def lowered(graph: Any, op: Any, *args: Any) -> Any:
        note_op(op, "lowering")
        return lower(graph, op, *args)

    def dispatched(op: Any, key: Any) -> Any:
        """The compiler's Python dispatcher asks this for an op's kernel, unless it has that in its cache."""
        kernel = dispatch(op, key)
        if op in early:
            op._dispatch_cache.clear()
            if not _is_below(sys._getframe(), _INFERRING_SHAPES):
                note_op(op, None)
        return kernel

    def applied(observer: Any, graph_pass: Callable[..., Any]) -> Any:
        if (name := f"pass:{observer.passname}") not in watched:
            return apply_pass(observer, graph_pass)
        before = str(observer.gm.graph)
        result = apply_pass(observer, graph_pass)
        note(name, *([name + CHANGED_GRAPH] if str(observer.gm.graph) != before else []))
        return result

    def scheduled(name: str) -> Callable[[Any], Any]:
        scheduler_pass = getattr(config, name)
        return lambda nodes: note(f"pass:{name}") or scheduler_pass(nodes)

    for op in early:
        op._dispatch_cache.clear()
    with (
        mock.patch.object(proxy_tensor, "proxy_call", traced),
        mock.patch.object(GraphLowering, "call_function", lowered),
        mock.patch.object(OpOverload, "_get_dispatch", dispatched),
        mock.patch.object(GraphTransformObserver, "apply_graph_pass", applied),
        config.patch({name: scheduled(name) for name in _SCHEDULER_PASSES if f"pass:{name}" in watched}),
    ):
        yield
