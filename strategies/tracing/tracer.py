"""Runs a program's steps eagerly on small tensors, so that shapes, strides and aliasing come from PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from ..constructs.declared.dtypes import DTYPES
from ..constructs.registry import allows_gradients, backward_pass
from ..ir.facts import Facts, InvalidProgram, ValueFacts
from ..ir.program import SMALL, DType, Input, Program, Role
from ..ir.steps import Call, Step, arguments, defined
from ..ops import OPS, Op
from ..ops.op import Module
from ..tables.invocation import refusing
from .eager import MAX_ELEMENTS, evaluate, make_input, noting_saved, require_value, spelled
from .gradient_flow import Flow
from .memory import Buffer, Memory, Value, address, offsets, overlap, overlaps_itself
from .whole_step import as_function

_MODULES = object()


class Tracer:
    """After a step raises InvalidProgram, generation can try another. The whole program is traced again at the end."""

    def __init__(self, integers: bool, dtype: DType) -> None:
        self.integers = integers
        self.dtype: DType = dtype
        self.values: dict[str, Value] = {}
        self.buffers: dict[str, Buffer] = {}
        self.scalars: list[str] = []
        # Names that steps here may read, oldest first. Inputs are visible everywhere.
        self.visible: list[str] = []
        self.inside: list[str] = []
        self.depth = 0
        self.flow = Flow()
        # How many elements a result may have. An empty or a large input widens this.
        self.sizes = range(1, SMALL + 1)
        self.roles: dict[str, Role] = {}
        # The inputs that have their own numbers.
        self.pinned: set[str] = set()
        self._inputs: dict[str, object] = {}
        self._callers: list[Value] = []
        self.same_object: dict[str, str] = {}
        self._backward_of: object | None = None
        self._called_bodies = 0

    @property
    def grad_enabled(self) -> bool:
        return torch.is_grad_enabled()

    @property
    def _strides_are_unknown(self) -> bool:
        """A cotangent may have any, and so may what a body is handed in a later call."""
        return "backward" in self.inside or self._called_bodies > 0

    def add_input(self, spec: Input) -> None:
        first, tensor = make_input(spec, self.integers)
        self._define(spec.name, Value(tensor, Memory(depth=0), spec.dtype or self.dtype))
        self.sizes = range(min(spec.size, self.sizes.start), MAX_ELEMENTS if spec.size > SMALL else self.sizes.stop)
        self.roles[spec.name] = spec.role
        self._inputs[spec.name] = tensor.grad_fn
        self._callers.append(self.values[spec.name])
        if spec.values:
            self.pinned.add(spec.name)
            self.values[spec.name].memory.frozen = True
        if spec.requires_grad:
            self.flow.leaves.append(first)
        if spec.role == "buffer":
            self.buffers[spec.name] = Buffer()
        if spec.role == "scalar":
            self.scalars.append(spec.name)
        if not spec.is_operand:
            self.visible.pop()

    def writable(self, name: str) -> bool:
        value = self.values[name]
        base = value.tensor if value.base is None else value.base
        protected_leaf = base.is_leaf and base.requires_grad and "no_grad" not in self.inside
        return value.memory.depth == self.depth and not (value.memory.frozen or value.overlapping or protected_leaf)

    def can_start(self, op: Op, name: str) -> bool:
        """Whether the value can be the op's first operand here."""
        value = self.values[name]
        if (op.ranks and value.tensor.dim() not in op.ranks) or not op.accepts(value.tensor):
            return False
        if op.consumes:
            # Under no_grad its history would keep the old shape, and a view of it would rebuild its own from the new.
            taken = any(value.tensor is theirs.tensor for theirs in self._callers)
            taken |= any(value.tensor is self.values[other].base for other in self.visible)
            return "no_grad" not in self.inside and self.writable(name) and not taken
        if op.kind == "hook":
            return self._can_hook(name)
        return op.kind != "write" or self.writable(name)

    def _can_hook(self, name: str) -> bool:
        value = self.values[name]
        if "before" in self.inside and value.memory.written:
            # Generation adds the caller's hooks last. Only here is the first version sure to get a gradient too.
            return self.roles.get(name) == "activation" and value.base is None
        if value.memory.depth < self.depth:
            # A checkpoint would set it again when it recomputes, if it gets that far.
            return False
        if not value.has_history or not all(self.values[other].hookable for other in self._names_of(value.tensor)):
            return False
        # A view renews its history lazily, so a further hook joins the old or the new as `grad_fn` was read or not.
        return value.base is None or not self.flow.watches_older(value.tensor)

    def call(self, call: Call) -> None:
        op = OPS.get(call.op)
        if op is None:
            raise InvalidProgram(f"there is no op named {call.op}; one of your own needs --ops")
        if op.returns != (call.out is not None) or not call.args:
            raise InvalidProgram(f"{call.op} has the wrong number of operands or results")
        special = {"buffer": self.buffers, "scalar": self.scalars, None: ()}[op.takes]
        if op.takes and (len(call.args) != 2 or call.args[1] not in special):
            raise InvalidProgram(f"{call.op} needs a {op.takes}")
        self.require_visible(call.args[:1] if op.takes or op.module else call.args)
        statistics = self._statistics(op.module, call.args[1:]) if op.module else ()
        if not op.fits(self.inside) or (op.takes == "scalar" and "backward" in self.inside):
            raise InvalidProgram(f"{call.op} cannot stand here")
        if not self.can_start(op, call.args[0]):
            raise InvalidProgram(f"{call.args[0]} cannot be {'written' if op.kind == 'write' else 'used'} here")
        if op.only_watches:
            spelled(op, call)
        if op.takes == "buffer":
            self.buffers[call.args[1]].use(op.kind == "tally", self.inside, self._backward_of)
        operands = [self.values[name] for name in call.args]
        saved: set[int] = set()
        if call.out is not None:
            self._compute(op, call, call.out, operands, saved)
        elif op.kind == "write":
            self._write(op, call, operands, saved)
        elif op.kind == "tally":
            operands[1].memory.written = True
        elif op.kind == "hook":
            self.flow.watch(call, operands[0].tensor)
        for name in statistics:
            self.buffers[name].use(True, self.inside, _MODULES)
            self.values[name].memory.written = True
        for name in (*call.args, call.out or call.args[0]):
            self.values[name].memory.frozen |= address(self.values[name].tensor) in saved

    def opaque_call(
        self,
        what: str,
        function: Callable[..., list[Any]],
        args: Sequence[str],
        outs: Sequence[str],
        hooks: bool = True,
    ) -> None:
        """JAX cannot follow a write through its results, so memory that they share is read-only from now on.

        Saved-tensor `hooks` show what else must stay as it is. Without them, all of its operands and results must.
        """
        operands, saved = [self.values[name] for name in args], set[int]()
        versions, random_state = [operand.version for operand in operands], torch.get_rng_state()
        with noting_saved(saved) if hooks else nullcontext():
            results = function(*(operand.tensor for operand in operands))
        if versions != [operand.version for operand in operands] or not random_state.equal(torch.get_rng_state()):
            torch.set_rng_state(random_state)
            raise InvalidProgram(f"{what} changes an operand, or is random")
        owners = {address(operand.tensor): name for name, operand in zip(args, operands, strict=True)}
        for result in results:
            require_value(result, what)
            # The operand itself would keep its history, and a view of it would not.
            if address(result) in owners and not self.grad_enabled:
                raise InvalidProgram(f"without gradients, {what} cannot return an alias")
        for out, result in zip(outs, results, strict=True):
            if (owner := owners.setdefault(address(result), out)) == out:
                value = self.define(out, result, operands[0].dtype)
            else:
                value = self.define_alias(out, result, owner)
                value.hookable = self.values[owner].hookable = False
            # Whether it is a view may depend on strides, which a cotangent's are not known, or on the dtype.
            value.memory.frozen |= owner != out or value.base is not None or self._strides_are_unknown
        for name in (*args, *outs):
            self.values[name].memory.frozen |= not hooks or address(self.values[name].tensor) in saved

    def call_whole(self, step: Step, results: Sequence[str]) -> None:
        """Runs a step whose body has been traced once, with these results, and defines the step's own."""
        inner, outs = set(defined([step])), step.returns()
        if inner.intersection(self.flow.unreached_functions(self.roots(results))):
            raise InvalidProgram("no gradient reaches a Function in a body")
        with refusing():
            # torch.func refuses hooks.
            self.opaque_call("a higher-order function", as_function(step), arguments(step), outs, hooks=False)
            if roots := self.roots(outs):
                # Some derivatives have none of their own.
                self.flow.run(roots)
        self.flow.move_functions(inner, self.values[outs[-1]].tensor)

    def _statistics(self, module: Module, state: Sequence[str]) -> Sequence[str]:
        """The buffers among a module's state. Its backward keeps them, so only modules may use them afterwards."""
        split = len(state) - module.buffers
        parameters, buffers = state[:split], state[split:]
        if any(self.roles.get(name) != "parameter" for name in parameters):
            raise InvalidProgram("a module's weights are parameters")
        free = [
            name for name, buffer in self.buffers.items() if buffer.keeper in (None, _MODULES) and not buffer.repeated
        ]
        if len(set(buffers).intersection(free)) < module.buffers:
            raise InvalidProgram("a module needs buffers of its own")
        return buffers

    def _compute(self, op: Op, call: Call, out: str, operands: list[Value], saved: set[int]) -> None:
        # Then it is unknown whether such a view aliases, or works.
        unknown_strides = op.otherwise is not None and self._strides_are_unknown
        if unknown_strides and op.otherwise == "raises":
            raise InvalidProgram(f"{op.name} may be refused here, where strides are unknown")
        source = operands[0]
        result = evaluate(op, call, [operand.tensor for operand in operands], saved, self.sizes)
        if address(result) == address(source.tensor):
            value = Value(
                result, source.memory, source.dtype, call.args[0], source.overlapping or overlaps_itself(result)
            )
        else:
            value = Value(result, Memory(self.depth), self._result_dtype(op, call, operands))
        theirs = op.jax is None and any(value.memory is caller.memory for caller in self._callers)
        if theirs and not set(offsets(result)) <= set(offsets(source.tensor)):
            raise InvalidProgram(f"{op.name} reaches memory that the caller did not pass")
        if op.consumes:
            self.hide(self._names_of(result))
            value.memory.written = True
        elif result is source.tensor:
            self.same_object[out] = call.args[0]
        self._define(out, value)
        if "before" in self.inside:
            self._callers.append(value)
        source.memory.frozen |= unknown_strides
        # Autograd refuses a view taken under no_grad once its memory has changed.
        value.memory.frozen |= unknown_strides or op.freezes or (bool(value.parent) and "no_grad" in self.inside)

    def _write(self, op: Op, call: Call, operands: list[Value], saved: set[int]) -> None:
        target, *sources = operands
        if any(overlap(target, source) for source in sources):
            raise InvalidProgram(f"{call.args[0]} cannot be written here")
        if not op.shares_memory and any(source.memory is target.memory for source in sources):
            raise InvalidProgram(f"{call.op} would read the memory that it writes")
        tensors = [source.tensor for source in sources]
        self._result_dtype(op, call, operands)
        # On a copy first: a write that is refused must leave no trace.
        # Not a clone of the target, which would renew the history of a view that eager takes for a leaf and refuses.
        copy = target.tensor.detach().requires_grad_(target.tensor.requires_grad).clone()
        evaluate(op, call, [copy, *tensors], set(), self.sizes)
        evaluate(op, call, [target.tensor, *tensors], saved, self.sizes)
        target.memory.written = True

    def _result_dtype(self, op: Op, call: Call, operands: list[Value]) -> DType:
        """Operands of several dtypes are promoted or refused, which only running the op on them tells."""
        if len({operand.dtype for operand in operands}) == 1:
            return operands[0].dtype
        typed = [operand.tensor.detach().to(getattr(torch, operand.dtype), copy=True) for operand in operands]
        dtype = evaluate(op, call, typed, set(), self.sizes).dtype
        return next(name for name in DTYPES if getattr(torch, name) == dtype)

    def replay(self, steps: Iterable[Step], program: Program) -> None:
        for step in steps:
            step.replay(self, program)

    @contextmanager
    def region(self, body: str, grad_enabled: bool = True, is_function: bool = True) -> Iterator[None]:
        """A body that is a function of its own may not write what it was handed."""
        self.inside.append(body)
        self.depth += is_function
        try:
            with torch.set_grad_enabled(self.grad_enabled and grad_enabled):
                yield
        finally:
            self.depth -= is_function
            self.inside.pop()

    @contextmanager
    def called_body(self, body: str) -> Iterator[None]:
        """Of a higher-order function, which may differentiate it wherever it stands."""
        self._called_bodies += 1
        try:
            with self.region(body), torch.enable_grad():
                yield
        finally:
            self._called_bodies -= 1

    def define_variable(self, name: str, operand: str, sliced_dims: Sequence[int]) -> None:
        """It needs a gradient, as it may in a later call or for the higher-order function itself."""
        source = self.values[operand]
        with refusing():
            tensor = functools.reduce(lambda whole, dim: whole.select(dim, 0), sliced_dims, source.tensor.detach())
        self._define(name, Value(tensor.clone().requires_grad_().clone(), Memory(0, frozen=True), source.dtype))

    def block(self, kind: str) -> AbstractContextManager[None]:
        return self.region(kind, allows_gradients(kind), is_function=False)

    @contextmanager
    def backward_body(self, grads: Sequence[str], results: Sequence[str]) -> Iterator[None]:
        self.require_visible(results)
        outer = self._backward_of
        self._backward_of = outer or object()
        with self.region("backward", grad_enabled=False):
            # The forward's own values are at this depth too, and are as read-only here as the cotangents.
            mutable = [value.memory for value in self.values.values() if not value.memory.frozen]
            for memory in mutable:
                memory.frozen = True
            for grad, result in zip(grads, results, strict=True):
                like = self.values[result]
                self._define(grad, Value(torch.ones(like.tensor.shape).double(), Memory(0, frozen=True), like.dtype))
            yield
            for memory in mutable:
                memory.frozen = False
        self._backward_of = outer

    def rewritten_inputs(self) -> list[str]:
        return [name for name, history in self._inputs.items() if self.values[name].tensor.grad_fn is not history]

    def roots(self, names: Iterable[str]) -> list[torch.Tensor]:
        return [self.values[name].tensor for name in names if self.values[name].has_history]

    def facts(self, program: Program) -> Facts:
        self.require_visible(program.outputs)
        used = self.roots(name for name in program.outputs if name not in program.schedule.unused)
        if not used:
            raise InvalidProgram("no output needs a gradient")
        roots = [*used, *self.roots(self.rewritten_inputs())]
        for together in [[root] for root in roots] if backward_pass(program).separate else [roots]:
            if unreached := self.flow.unreached_functions(together):
                raise InvalidProgram(f"no gradient reaches the Function that gives {unreached[0]}")
            if idle := self.flow.idle_hooks(together):
                raise InvalidProgram(f"no gradient reaches the hook on {idle[0].args[0]}")
        values = {
            name: ValueFacts(
                v.shape, v.dtype, v.tensor.requires_grad, v.parent, v.memory.written, v.has_history, v.base is not None
            )
            for name, v in self.values.items()
        }
        differentiated, skipped = frozenset(self.flow.function_nodes), frozenset(self.flow.skipped)
        return Facts(values, tuple(self.rewritten_inputs()), differentiated, self.same_object, skipped)

    def _names_of(self, tensor: torch.Tensor) -> list[str]:
        return [name for name in self.visible if self.values[name].tensor is tensor]

    def hand_out(self, value: Value) -> None:
        """A region has returned it, so the steps after the region may write it."""
        value.memory.depth = min(value.memory.depth, self.depth)

    def hide(self, names: Collection[str]) -> None:
        self.visible = [name for name in self.visible if name not in names]

    def forget(self, names: Collection[str]) -> None:
        """The steps that made these are dropped."""
        self.hide(names)
        self.flow.move_functions(names, torch.empty(0))

    def define(self, name: str, tensor: torch.Tensor, dtype: DType) -> Value:
        """A value with memory of its own."""
        return self._define(name, Value(tensor, Memory(self.depth), dtype))

    def define_alias(self, name: str, tensor: torch.Tensor, parent: str) -> Value:
        source = self.values[parent]
        return self._define(name, Value(tensor, source.memory, source.dtype, parent, source.overlapping))

    def _define(self, name: str, value: Value) -> Value:
        if name in self.values:
            raise InvalidProgram(f"{name} is defined twice")
        self.values[name] = value
        self.visible.append(name)
        return value

    def require_visible(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.visible:
                raise InvalidProgram(f"{name} is not a tensor that can be used here")
