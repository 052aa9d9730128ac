"""Takes each graph that Dynamo makes of a call, with the inputs and cotangents that it really received."""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule

from ....strategies.ir.text import numbering
from ...errors import CannotTell
from ...run.pipelines import BackendConfig
from ...under_test.torch_internals import base_of
from ..attempts import Case, attempt
from ..calls import Action, Call
from ..copying import Variant, is_plain, memory_of
from ..recording import Record, Recorder
from .graph import CALLER, Graph, Input, NoLiteral, Op, Source
from .translating import Translator

_MOST_CALLS = 2


def graphs_of(case: Case) -> Iterator[Graph]:
    """Those that can be written as source, longest first."""
    for record in sorted(_recorded(case), key=lambda each: -len(each.tag.graph.nodes)):
        # A graph that a bug of Dynamo's has made may be malformed.
        with contextlib.suppress(NoLiteral, LookupError, ValueError):
            yield _graph(record.tag, record.call)


def _recorded(case: Case) -> list[Record[GraphModule]]:
    records: list[Record[GraphModule]] = []
    recorder = Recorder(records.append, lambda *_: False)
    calls: Counter[int] = Counter()

    def backend(module: GraphModule, _: Any) -> Any:
        def run(*inputs: Any) -> Any:
            calls[id(module)] += 1
            with contextlib.suppress(CannotTell):
                if calls[id(module)] <= _MOST_CALLS:
                    return recorder.record(module, None, inputs, {}, functools.partial(module.forward, *inputs))
            return module.forward(*inputs)

        return run

    settings = case.settings.at(BackendConfig("eager")).with_options(backend=backend)
    torch.compiler.reset()
    with recorder.watching_backward():
        attempt(replace(case, settings=settings), judged=False)
    recorder.hand_over(also_open=True)
    torch.compiler.reset()
    return records


class _Inputs:
    """Spells tensors as contiguous leaves, and the views and copies that the caller makes of them."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self.new_name = numbering()
        self.leaves: dict[str, Input] = {}
        self.ops: list[Op] = []
        self._names: dict[int, tuple[str, torch.Tensor]] = {}
        self._sharers = Counter(map(memory_of, tensors))

    def name_of(self, tensor: torch.Tensor) -> str:
        if id(tensor) not in self._names:
            self._names[id(tensor)] = self._spelled(tensor), tensor
        return self._names[id(tensor)][0]

    def _spelled(self, tensor: torch.Tensor) -> str:
        if not is_plain(tensor):
            raise NoLiteral(f"an input is a {type(tensor).__name__}")
        order = sorted(range(tensor.dim()), key=lambda dim: -tensor.stride(dim))
        order = list(range(tensor.dim())) if tensor.is_contiguous() else order
        is_dense, base = tensor.permute(order).is_contiguous(), base_of(tensor)
        if base is not None and base.dtype == tensor.dtype and (self._sharers[memory_of(tensor)] > 1 or not is_dense):
            layout = f"{tuple(tensor.shape)}, {tensor.stride()}, {tensor.storage_offset()}"
            return self._op(f"{self.name_of(base)}.as_strided({layout})")
        name = self.new_name("x")
        self.leaves[name] = Input(tensor.detach().permute(order).contiguous().clone(), tensor.requires_grad)
        name = self._op(f"{name}.clone()") if tensor.requires_grad and not tensor.is_leaf else name
        back = [order.index(dim) for dim in range(tensor.dim())]
        return name if back == sorted(back) else self._op(f"{name}.permute({', '.join(map(str, back))})")

    def _op(self, code: str) -> str:
        self.ops.append(Op((self.new_name("t"),), code, blocks=(CALLER,)))
        return self.ops[-1].results[0]


def _graph(module: GraphModule, call: Call) -> Graph:
    with call.snapshot.restored(Variant()) as live:
        given = live.roots["args"]
    inputs = _Inputs([each for each in given if isinstance(each, torch.Tensor)])
    arguments = [Source(inputs.name_of(each)) if isinstance(each, torch.Tensor) else each for each in given]
    sizes = _symbolic_sizes(module, arguments, inputs)
    translator = Translator(inputs.name_of, inputs.new_name)
    results = translator.inline(module, arguments)
    names = {f"args[{i}]": each.text for i, each in enumerate(arguments) if isinstance(each, Source)}
    outputs = {f"output[{i}]": each.text for i, each in enumerate(results) if isinstance(each, Source)}
    names |= outputs
    cotangents = {}
    for observed, values in (call.use.cotangents or {}).items():
        if observed in names:
            cotangents[names[observed]] = name = inputs.new_name("g")
            # The reducer makes up one that is missing.
            inputs.leaves |= {name: Input(values.contiguous())} if values is not None and is_plain(values) else {}
    actions = tuple(Action(line, names[tensor]) for line, tensor in call.use.actions if tensor in names)
    ops = (*inputs.ops, *sizes, *translator.ops)
    return Graph(inputs.leaves, ops, tuple(outputs.values()), cotangents, call.contexts, actions)


def _symbolic_sizes(module: GraphModule, arguments: list[Any], inputs: _Inputs) -> list[Op]:
    """Dynamo passes each size that may vary as an argument. These ops read them from the tensors, in their place."""
    examples = [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]
    sizes = {
        str(size): f"{argument.text}.size({dim})"
        for example, argument in zip(examples, arguments, strict=True)
        if isinstance(example, torch.Tensor) and isinstance(argument, Source)
        for dim, size in enumerate(example.shape)
    }
    ops = []
    for position, example in enumerate(examples):
        if isinstance(example, torch.SymInt) and str(example) in sizes:
            ops.append(Op((inputs.new_name("t"),), sizes[str(example)]))
            arguments[position] = Source(ops[-1].results[0])
    return ops
