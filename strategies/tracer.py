"""Runs a program's steps eagerly on small tensors, so that shapes, strides and aliasing come from PyTorch."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import CodeType
from typing import Any

import torch

from .data import input_data
from .facts import Facts, InvalidProgram, ValueFacts
from .memory import Buffer, Memory, Value, address, overlap, overlaps_itself
from .ops import OPS, Op
from .ops.op import spell
from .program import (
    Call,
    Checkpoint,
    Function,
    Input,
    Program,
    Region,
    Step,
    arguments,
    checkpoint_results,
    defined,
    saved_for_backward,
)

MAX_ELEMENTS = 512
MAX_RANK = 5
MAX_MAGNITUDE = 256


class _Attach(torch.autograd.Function):
    """Gives results that were computed without gradients the history that a Function's outputs have."""

    @staticmethod
    def forward(ctx: Any, results: list[torch.Tensor], given: list[bool], *args: torch.Tensor) -> Any:
        ctx.shapes = [arg.shape if has_gradient else None for arg, has_gradient in zip(args, given, strict=True)]
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        """Only says whether anything flows."""
        flow = sum(grad.abs().sum() for grad in grads)
        return (
            None,
            None,
            *(None if shape is None else flow * torch.rand(shape, generator=_seeded()) for shape in ctx.shapes),
        )


def _seeded() -> torch.Generator:
    return torch.Generator().manual_seed(0)


@functools.lru_cache(maxsize=4096)
def _compiled(source: str) -> CodeType:
    return compile(source, "<op>", "exec")


def _evaluate(op: Op, call: Call, tensors: Sequence[torch.Tensor], saved: set[int]) -> torch.Tensor:
    """The op's result, or its target. Adds to `saved` the memory that autograd keeps for the backward."""

    def note(tensor: torch.Tensor) -> torch.Tensor:
        saved.add(address(tensor))
        return tensor.detach()

    scope: dict[str, Any] = {f"a{i}": tensor for i, tensor in enumerate(tensors)}
    try:
        source = spell(op.torch, list(scope), call.options)
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            exec(
                _compiled(f"a0 = {source}" if op.returns else source), {"torch": torch, "F": torch.nn.functional}, scope
            )
    except (RuntimeError, IndexError, KeyError, TypeError, ValueError, NameError) as error:
        raise InvalidProgram(f"{call.op}({', '.join(call.args)}): {error}") from error
    result: torch.Tensor = scope["a0"]
    if not 0 < result.numel() <= MAX_ELEMENTS or result.dim() > MAX_RANK:
        raise InvalidProgram(f"{call.op} gives shape {tuple(result.shape)}; the limit is 1 to {MAX_ELEMENTS} elements")
    if not result.detach().abs().max() <= MAX_MAGNITUDE:
        raise InvalidProgram(f"{call.op} gives values that are not within {MAX_MAGNITUDE} of zero")
    return result


class Tracer:
    """A step that raises InvalidProgram leaves the state as it was, so drawing can try another."""

    def __init__(self, integers: bool) -> None:
        self.integers = integers
        self.values: dict[str, Value] = {}
        self.buffers: dict[str, Buffer] = {}
        # Names that steps here may read, oldest first. Inputs are visible everywhere.
        self.visible: list[str] = []
        self.inside: list[Region] = []
        self._leaves: list[torch.Tensor] = []
        self._inputs: dict[str, object] = {}
        self._function_nodes: dict[str, object] = {}
        self._same_object: dict[str, str] = {}
        self._backward_of: object | None = None

    def add_input(self, spec: Input) -> None:
        if math.prod(spec.shape) > MAX_ELEMENTS or (spec.transposed and len(spec.shape) < 2):
            raise InvalidProgram(f"{spec.name} has over {MAX_ELEMENTS} elements, or no dimensions to transpose")
        tensor = torch.from_numpy(input_data(spec, 0, self.integers)).clone()
        if spec.transposed:
            tensor = tensor.mT.contiguous().mT
        if spec.requires_grad:
            self._leaves.append(tensor.requires_grad_())
        if spec.role == "activation":
            with torch.enable_grad():
                tensor = tensor.clone()
        self._define(spec.name, Value(tensor, Memory(depth=0)))
        self._inputs[spec.name] = tensor.grad_fn
        if spec.role == "buffer":
            self.buffers[spec.name] = Buffer()
            self.visible.pop()

    def writable(self, name: str) -> bool:
        value = self.values[name]
        base = value.tensor._base if value.tensor._base is not None else value.tensor
        protected_leaf = base.is_leaf and base.requires_grad
        return value.memory.depth == len(self.inside) and not (
            value.memory.frozen or value.overlapping or protected_leaf
        )

    def call(self, call: Call) -> None:
        op = OPS.get(call.op)
        if op is None:
            raise InvalidProgram(f"there is no op named {call.op}")
        if op.returns != (call.out is not None) or not call.args:
            raise InvalidProgram(f"{call.op} has the wrong number of operands or results")
        buffers = [name for name in call.args[1:] if name in self.buffers]
        self._require_visible(name for i, name in enumerate(call.args) if i == 0 or name not in buffers)
        if bool(buffers) != op.takes_buffer:
            raise InvalidProgram(f"{call.op} {'needs a' if op.takes_buffer else 'takes no'} buffer")
        for name in buffers:
            self.buffers[name].use(op.kind == "tally", self.inside, self._backward_of)
        operands = [self.values[name] for name in call.args]
        saved: set[int] = set()
        if call.out is not None:
            self._compute(op, call, call.out, operands, saved)
        elif op.kind == "write":
            self._write(op, call, operands, saved)
        elif op.kind == "tally":
            operands[1].memory.written = True
        for name in (*call.args, call.out or call.args[0]):
            self.values[name].memory.frozen |= address(self.values[name].tensor) in saved

    def _compute(self, op: Op, call: Call, out: str, operands: list[Value], saved: set[int]) -> None:
        # A cotangent may have any strides, so in a backward it is unknown whether such a view aliases, or works.
        unknown_strides = op.otherwise is not None and "backward" in self.inside
        if unknown_strides and op.otherwise == "raises":
            raise InvalidProgram(f"{op.name} may be refused in a backward")
        result = _evaluate(op, call, [operand.tensor for operand in operands], saved)
        source = operands[0]
        if address(result) == address(source.tensor):
            value = Value(result, source.memory, call.args[0], source.overlapping or overlaps_itself(result))
        else:
            value = Value(result, Memory(len(self.inside)))
        self._define(out, value)
        if unknown_strides:
            value.memory.frozen = source.memory.frozen = True

    def _write(self, op: Op, call: Call, operands: list[Value], saved: set[int]) -> None:
        target, *sources = operands
        if not self.writable(call.args[0]) or any(overlap(target, source) for source in sources):
            raise InvalidProgram(f"{call.args[0]} cannot be written here")
        if not op.shares_memory and any(source.memory is target.memory for source in sources):
            raise InvalidProgram(f"{call.op} would read the memory that it writes")
        tensors = [source.tensor for source in sources]
        # On a copy first: a write that is refused must leave no trace.
        _evaluate(op, call, [target.tensor.clone(), *tensors], set())
        _evaluate(op, call, [target.tensor, *tensors], saved)
        target.memory.written = True

    @contextmanager
    def region(self, region: Region) -> Iterator[None]:
        self.inside.append(region)
        with torch.set_grad_enabled(torch.is_grad_enabled() and region == "checkpoint"):
            yield
        self.inside.pop()

    def close_checkpoint(self, step: Checkpoint) -> None:
        args = [self.values[name] for name in arguments(step) if name not in self.buffers]
        for arg in args:
            arg.memory.frozen = True
        differentiable = torch.is_grad_enabled() and any(arg.tensor.requires_grad for arg in args)
        for name in set(defined(step.steps)).intersection(self.visible):
            value = self.values[name]
            self._hand_out(value)
            if step.reentrant:
                # The reentrant form is a Function: views that it returns are read-only, and all results need a
                # gradient. Compiled, it is not, so a result that would need none by itself cannot be returned.
                value.memory.frozen |= value.parent is not None or value.tensor._base is not None
                if differentiable and not value.tensor.requires_grad:
                    self.visible.remove(name)

    @contextmanager
    def backward_body(self, grads: Sequence[str], results: Sequence[str]) -> Iterator[None]:
        self._require_visible(results)
        outer = self._backward_of
        self._backward_of = outer or object()
        with self.region("backward"):
            # The forward's own values are at this depth too, and are as read-only here as the cotangents.
            mutable = [value.memory for value in self.values.values() if not value.memory.frozen]
            for memory in mutable:
                memory.frozen = True
            for grad, result in zip(grads, results, strict=True):
                self._define(grad, Value(torch.ones(self.values[result].tensor.shape).double(), Memory(0, frozen=True)))
            yield
            for memory in mutable:
                memory.frozen = False
        self._backward_of = outer

    def close_function(self, step: Function) -> None:
        self._require_visible(name for pair in step.gradients for name in pair)
        args = arguments(step)
        for arg, gradient in step.gradients:
            if arg not in args or self.values[arg].tensor.shape != self.values[gradient].tensor.shape:
                raise InvalidProgram(f"{gradient} cannot be the gradient of {arg}")
        for name in saved_for_backward(step):
            self.values[name].memory.frozen = True
        results = [self.values[name] for name in step.results]
        given = [arg in dict(step.gradients) for arg in args]
        outs: Any = _Attach.apply(
            [value.tensor for value in results], given, *(self.values[name].tensor for name in args)
        )
        local = set(defined([step]))
        self.visible = [name for name in self.visible if name not in local]
        for name, result_name, result, tensor in zip(step.outs, step.results, results, outs, strict=True):
            # PyTorch forbids writes to a view that a Function made, and to what it is a view of.
            shared = sum(other.memory is result.memory for other in results) > 1
            result.memory.frozen |= shared or result.parent is not None or result_name in args
            result.memory.frozen |= tensor._base is not None
            self._define(name, Value(tensor, result.memory, result_name, result.overlapping))
            self._hand_out(result)
        last = {id(tensor): name for name, tensor in zip(step.outs, outs, strict=True)}
        self._same_object |= {name: last[id(t)] for name, t in zip(step.outs, outs, strict=True) if last[id(t)] != name}
        if outs[0].grad_fn is not None:
            self._function_nodes[step.outs[0]] = outs[0].grad_fn

    def rewritten_inputs(self) -> list[str]:
        return [name for name, history in self._inputs.items() if self.values[name].tensor.grad_fn is not history]

    def gradient_flows(self, outputs: Iterable[str]) -> bool:
        roots = [tensor for name in outputs if (tensor := self.values[name].tensor).requires_grad]
        cotangents = [torch.rand(root.shape, generator=_seeded(), dtype=root.dtype) + 1 for root in roots]
        grads = (
            torch.autograd.grad(roots, self._leaves, cotangents, retain_graph=True, allow_unused=True) if roots else ()
        )
        return any(grad is not None and bool(grad.abs().max() > 1e-6) for grad in grads)

    def unreached_functions(self, outputs: Iterable[str]) -> list[str]:
        """Compiled, such a Function's backward may run on zeros where eager skips it, which is unsettled."""
        pending: list[Any] = [self.values[name].tensor.grad_fn for name in (*outputs, *self.rewritten_inputs())]
        reached = set()
        while pending:
            node = pending.pop()
            if node is not None and node not in reached:
                reached.add(node)
                pending += [following for following, _ in node.next_functions]
        return [name for name, node in self._function_nodes.items() if node not in reached]

    def facts(self, outputs: Sequence[str]) -> Facts:
        self._require_visible(outputs)
        if not any(self.values[name].tensor.requires_grad for name in outputs):
            raise InvalidProgram("no output needs a gradient")
        if unreached := self.unreached_functions(outputs):
            raise InvalidProgram(f"no gradient reaches the Function that gives {unreached[0]}")
        values = {
            name: ValueFacts(tuple(value.tensor.shape), value.tensor.requires_grad, value.parent, value.memory.written)
            for name, value in self.values.items()
        }
        return Facts(values, tuple(self.rewritten_inputs()), frozenset(self._function_nodes), self._same_object)

    def _hand_out(self, value: Value) -> None:
        value.memory.depth = min(value.memory.depth, len(self.inside))

    def _define(self, name: str, value: Value) -> None:
        if name in self.values:
            raise InvalidProgram(f"{name} is defined twice")
        self.values[name] = value
        self.visible.append(name)

    def _require_visible(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.visible:
                raise InvalidProgram(f"{name} is not a tensor that can be used here")


def _replay(tracer: Tracer, program: Program, steps: Iterable[Step]) -> None:
    for step in steps:
        match step:
            case Call():
                tracer.call(step)
            case Checkpoint():
                if not checkpoint_results(program, step):
                    raise InvalidProgram("a checkpoint returns nothing")
                with tracer.region("checkpoint"):
                    _replay(tracer, program, step.steps)
                tracer.close_checkpoint(step)
            case Function():
                if not 0 < len(step.results) == len(step.outs) == len(step.grads):
                    raise InvalidProgram("a Function needs one out and one grad for each result")
                with tracer.region("forward"):
                    _replay(tracer, program, step.forward)
                with tracer.backward_body(step.grads, step.results):
                    _replay(tracer, program, step.backward)
                tracer.close_function(step)


def trace(program: Program) -> Facts:
    """Raises InvalidProgram if the program breaks a rule."""
    tracer = Tracer(program.integers)
    with torch.enable_grad():
        for spec in program.inputs:
            tracer.add_input(spec)
        _replay(tracer, program, program.steps)
    return tracer.facts(program.outputs)
