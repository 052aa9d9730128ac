"""Calls from PyTorch's OpInfo and ModuleInfo tables. [Ops from PyTorch's tables](tables.md) has more."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from ...ir.edits import swap
from ...ir.facts import Facts, InvalidProgram
from ...ir.program import Program
from ...ir.steps import Inside, Name, Node, Step, reads, walk
from ...ops import OPINFO
from ...ops.definitions import sources
from ...tables.invocation import Invocation, refusing
from ..construct import Construct, held
from .extremes import EXTREMES

if TYPE_CHECKING:
    from ....oracles.render.jax_model import JaxWriter
    from ....oracles.render.torch_model import TorchWriter
    from ...tracing.tracer import Tracer


class TableCall(Node, Step, frozen=True, tag="table_call", tag_field="step"):
    invocation: Invocation
    args: tuple[Name, ...]
    outs: tuple[Name, ...]

    def bodies(self) -> dict[str, tuple[Step, ...]]:
        return {}

    def with_bodies(self, change: Callable[[tuple[Step, ...]], tuple[Step, ...]]) -> Self:
        return self

    def returns(self) -> Sequence[str]:
        return self.outs

    def mentions(self) -> Sequence[str]:
        return self.args

    def renamed(self, new: Callable[[str], str]) -> Self:
        return replace(self, args=tuple(map(new, self.args)), outs=tuple(map(new, self.outs)))

    def constructs(self, inside: Inside) -> Iterable[str]:
        call = self.invocation
        return {OPINFO, *held(moduleinfo=call.module, complex=call.is_complex, attention_pattern=call.pattern)}

    def replay(self, tracer: Tracer, program: Program | None = None) -> None:
        invocation = self.invocation
        tracer.require_visible(self.args)
        operands = [tracer.values[name] for name in self.args]
        if not self.outs or len(self.outs) != len(invocation.results) or len({x.dtype for x in operands}) != 1:
            raise InvalidProgram("a call from the tables needs a name for each result, and operands of one dtype")
        if tracer.integers or invocation.shapes not in ((), tuple(x.shape for x in operands)):
            raise InvalidProgram("a call from the tables cannot run on integers, or on these shapes")
        for position, name in enumerate(self.args):
            if position in invocation.constants and (name not in tracer.pinned or tracer.roles[name] != "constant"):
                raise InvalidProgram(f"{name} must be a constant with its own `values`")
        function = invocation.runnable(len(operands))
        with refusing():
            tracer.opaque_call("a call from the tables", function, self.args, self.outs)

    def torch(self, writer: TorchWriter) -> list[str]:
        module = writer.numbered(f"{writer.prefix}layer") if self.invocation.module else ""
        if module:
            writer.definitions[module] = self.invocation.definition(module)
        return self.invocation.lines(self.args, self.outs, module, writer.numbered("result"))

    def jax(self, writer: JaxWriter) -> list[str]:
        # Reading a stored program needs no torch.
        from ...tables import opaque

        invocation, name = self.invocation, writer.numbered("in_torch")
        writer.helpers.extend(["import torch\nimport torch.nn.functional as F", *sources(opaque.opaque)])
        writer.helpers.append(invocation.source(name, len(self.args)))
        shapes = [writer.facts.values[out].shape for out in self.outs]
        call = f"opaque({name}, {shapes}, {invocation.constants}, {invocation.is_derivative})({', '.join(self.args)})"
        call = f"jax.lax.stop_gradient({call})" if writer.no_grad else call
        return [f"[{', '.join(self.outs)}] = {call}", *writer.hooks_on(self.outs)]

    def inlinings(self) -> Iterable[tuple[Sequence[Step], Sequence[str]]]:
        return ()

    def simplified(self, program: Program, facts: Facts) -> Iterable[Program]:
        used, invocation = {*reads(program.steps), *program.outputs}, self.invocation
        kept = [position for position, out in enumerate(self.outs) if out in used]
        fewer = replace(invocation, results=tuple(invocation.results[position] for position in kept))
        yield swap(program, self, TableCall(fewer, self.args, tuple(self.outs[position] for position in kept)))
        for plainer in invocation.plainer():
            yield swap(program, self, replace(self, invocation=plainer))

    def complexity(self) -> int:
        return self.invocation.size


def table_calls(program: Program) -> list[TableCall]:
    return [step for step, _ in walk(program.steps) if isinstance(step, TableCall)]


def _rules(program: Program, _: Facts, found: set[str]) -> Iterable[str]:
    if "vmap" in found and any(spec.values for spec in program.inputs):
        yield "vmap would run a call from the tables on other indices, or outside its domain"


CONSTRUCTS = [
    Construct(
        OPINFO,
        "A sample of an op from PyTorch's OpInfo table, on real, integer or boolean tensors",
        properties=["only_in_focus", "inexact"],
        weight=0,
        generate=lambda builder: builder.table_call(),
        rules=_rules,
        not_on_pipelines=["torchscript"],
        conflicts={
            "the table does not say which ops autocast takes": ["autocast"],
            "the table says nothing of other dtypes or numbers beside a sample's": [
                *("mixed_dtypes", *(each.name for each in EXTREMES))
            ],
            "PyTorch builds many of them out of ops that write in place": ["selective"],
            "a subgraph must compile whole, and some of them break the graph": [
                "cond",
                "scan",
                "while_loop",
                "map",
                "flex_attention",
            ],
            "the partitioner saves what some of them give by design": ["recompute"],
        },
    ),
    Construct("complex", "Such a sample on complex tensors", phrase="complex tensors", variant_of=OPINFO),
    Construct("moduleinfo", "A sample of an `nn.Module` from PyTorch's ModuleInfo table", variant_of=OPINFO),
    Construct("attention_pattern", "Attention written out as in Inductor's list of patterns", variant_of=OPINFO),
]
