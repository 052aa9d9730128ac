"""Generates a model's steps one by one, and runs each at once."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import torch

from ..constructs.construct import features_of_steps
from ..constructs.registry import CONSTRUCTS, with_needs
from ..ir.facts import InvalidProgram
from ..ir.steps import Call, Option, Options, Step, calls, defined, reads
from ..ops import ARITHMETIC, FAMILIES, FAMILY_OF, LAYERS, OPINFO, OPS, Op
from ..ops.stateful.views import PARTIAL
from .operands import OperandDraw, Pool
from .table_calls import table_call

# The kinds of step: the families of ops, and the regions.
WEIGHTS = {name: construct.weight for name, construct in CONSTRUCTS.items() if construct.weight is not None}
_WEIGHTED = [name for name, weight in WEIGHTS.items() for _ in range(weight)]
MAX_DEPTH = 3


class Builder:
    def __init__(self, pool: Pool, max_steps: int, percent_more: int) -> None:
        self.pool, self.choices, self.swarm, self.tracer = pool, pool.choices, pool.swarm, pool.tracer
        self.budget = max_steps
        # The chance that the model's body goes on after a step, and whether it has been generated.
        self.percent_more, self.has_body = percent_more, False
        # The program so far: the caller's steps before the call, the model's, and the caller's after it.
        self.before: list[Step] = []
        self.steps: list[Step] = []
        self.after: list[Step] = []
        self.outputs: list[str] = []
        # In a backward, the values that depend on a cotangent; in another body, on what that is handed.
        self.flowing: list[str] | None = None
        self.due = [OPS[name] for name in self.swarm.scheduled_ops]
        self.due_entries = list(self.swarm.scheduled_entries)

    def body(self, percent_more: int, at_least: int = 1) -> list[Step]:
        steps: list[Step] = []
        for attempt in range(4 * self.budget):
            if self.budget <= 0 or not (self.choices.chance(percent_more) or attempt < at_least):
                break
            steps += self.choices.grouped(self._next_steps)
        return steps

    def _next_steps(self) -> list[Step]:
        if self.choices.is_dropped():
            return []
        if self.due_entries and self.swarm.allows(OPINFO) and self.choices.chance(80 if self.tracer.inside else 20):
            return self.step(OPINFO)
        return [*(self.next_due(LAYERS) if self.due and self.choices.chance(35) else []), *self.step()]

    def step(self, feature: str | None = None) -> list[Step]:
        feature = feature or self.choices.preferring(self.swarm.focused(WEIGHTS), 30, _WEIGHTED)
        if not self.swarm.allows(feature):
            feature = next((name for name in WEIGHTS if name in FAMILIES and self.swarm.allows(name)), None)
        if feature is None or (feature not in FAMILIES and (len(self.tracer.inside) >= MAX_DEPTH or self.budget < 3)):
            return []
        if generate := CONSTRUCTS[feature].generate:
            return generate(self)
        if feature in ARITHMETIC and (steps := self.next_due(ARITHMETIC)):
            return steps
        return self.call(feature, self.candidates())

    def candidates(self) -> list[str]:
        return [name for name in self.tracer.visible if self.flowing is None or name in self.flowing]

    @contextmanager
    def starting_from(self, names: Sequence[str] | None) -> Iterator[None]:
        """A step's first operand is one of these, or comes of one. With None it is as outside."""
        outer = self.flowing
        self.flowing = outer if names is None else list(names)
        try:
            yield
        finally:
            self.flowing = outer

    def operands_from(self, first: str) -> OperandDraw:
        return OperandDraw(self.pool, first)

    def can_use(self, op: Op) -> bool:
        return (
            (op.exact or not self.tracer.integers)
            and op.fits(self.tracer.inside)
            and self.swarm.allows(f"op:{op.name}")
        )

    def next_due(self, families: Collection[str] = FAMILIES) -> list[Step]:
        op = next((op for op in self.due if FAMILY_OF[op.name] in families and self.can_use(op)), None)
        if op is None:
            return []
        self.due.remove(op)
        return self.apply(op, self.candidates())

    def call(self, family: str, among: Sequence[str]) -> list[Step]:
        ops = list(filter(self.can_use, FAMILIES[family]))
        favoured = [op for op in ops if f"op:{op.name}" in self.swarm.focus]
        if not ops:
            return []
        return self.apply(self.choices.preferring(favoured, 60, ops), among)

    def table_call(self) -> list[Step]:
        return table_call(self)

    def write(self, among: Sequence[str]) -> list[Step]:
        """Other families have writes too, such as a Function that marks its argument dirty."""
        ops = [op for family in self.swarm.focused(FAMILIES) if family != "write" for op in FAMILIES[family]]
        ops = [op for op in ops if op.kind == "write" and self.can_use(op) and self.fitting(op, among)]
        if ops and self.choices.chance(50):
            return self.apply(self.choices.one_of(ops), among)
        return self.call("write", among)

    def apply(self, op: Op, among: Sequence[str]) -> list[Step]:
        if op.kind == "write" or op.consumes:
            inputs = [self.tracer.values[spec.name].memory for spec in self.pool.inputs]
            theirs = [name for name in among if any(self.tracer.values[name].memory is memory for memory in inputs)]
            among = among if self.swarm.allows("input_write") else [name for name in among if name not in theirs]
        fitting = self.fitting(op, among)
        steps: list[Step] = []
        # A layer's options may not suit its operand, which only running it tells.
        persistent = FAMILY_OF[op.name] in LAYERS or op.name in self.swarm.scheduled_ops
        for attempt in range(3 if persistent else 1):
            if persistent and among and not steps and (not fitting or attempt == 2):
                steps = self.batched(self.pool.pick(among), op)
                fitting = self.fitting(op, defined(steps)[-1:])
            try:
                operands = self.operands_from(self.pool.pick(fitting))
                options = op.draw(operands) or {}
                return [*steps, self.emit(op, operands.args, options)]
            except InvalidProgram:
                continue
        return steps

    def fitting(self, op: Op, among: Sequence[str]) -> list[str]:
        return [x for x in among if len(self.pool.shape(x)) >= op.min_rank and self.tracer.can_start(op, x)]

    def batched(self, name: str, op: Op) -> list[Step]:
        """Steps that spread a value over a new input of a shape for this op."""
        steps: list[Step] = []
        rank = self.choices.one_of(op.ranks or [2, 3])
        if self.pool.shape(name) and (len(self.pool.shape(name)) >= rank or op.suits or self.choices.chance(30)):
            if not (steps := self.attempt("sum_all", [name])):
                return []
            name = defined(steps)[0]
        fresh = self.pool.new_input(op.suits or self.pool.batch_around(self.pool.shape(name), rank))
        return steps + self.attempt("mul", [fresh, name])

    def emit(self, op: Op, args: Sequence[str], options: Options) -> Call:
        call = Call(op.name, tuple(args), f"t{self.pool.serial()}" if op.returns else None, options)
        self.tracer.call(call)
        self.swarm.use(f"op:{op.name}")
        self.budget -= 1
        if not op.only_watches:
            self.consume(args, [call.out or args[0]])
        return call

    def consume(self, read: Sequence[str], made: Sequence[str]) -> None:
        self.pool.unread = [*(name for name in self.pool.unread if name not in read), *made]
        if self.flowing is not None:
            self.flowing += made

    def begin_region(self, name: str) -> None:
        self.swarm.use(name)
        self.budget -= 1

    def scaled(self, name: str) -> list[Step]:
        return self.attempt("scale", [name], value=self.choices.one_of([3, -2])) or [self.emit(OPS["neg"], [name], {})]

    def attempt(self, op: str, args: Sequence[str], **options: Option) -> list[Step]:
        """A step that joins others. The swarm's own bans do not apply to it, but the user's do."""
        if set(with_needs(f"op:{op}")).intersection(self.swarm.excluded):
            return []
        try:
            return [self.emit(OPS[op], args, options)]
        except InvalidProgram:
            return []

    def holds(self, feature: str) -> bool:
        return feature in features_of_steps([*self.before, *self.steps])

    def ensure(self, feature: str) -> None:
        """Adds steps that bring in a kind of step, a variant of one or an op."""
        if feature not in self.swarm.asked_for and self.choices.is_dropped():
            return
        op = OPS.get(feature.removeprefix("op:")) if feature not in WEIGHTS else None
        if op and not (op.fits(()) or op.fits(("backward",))):
            # Only the caller runs it.
            return
        parent = CONSTRUCTS[feature].variant_of
        for attempt in range(8):
            if self.holds(feature):
                return
            self.budget = max(self.budget, 6)
            if op is None or not op.fits(()):
                self.steps += self.step("function" if op else feature if feature in WEIGHTS else parent or feature)
                continue
            if attempt > 1:
                shape, writes = self.pool.new_shape(max(op.min_rank, 1)), op.kind == "write"
                fresh = self.pool.new_writable_input(shape) if writes else self.pool.new_input(shape, "input")
                self.steps += self.scaled(fresh)
            self.steps += self.apply(op, self.candidates())

    def choose_outputs(self) -> None:
        """Everything unread, and now and then a value that is read as well, or a view. May add steps."""
        tracer, steps = self.tracer, self.steps
        outputs = [name for name in dict.fromkeys(self.pool.unread) if name in tracer.visible]
        while len(outputs) < 6 and self.choices.chance(20):
            outputs.append(self.pool.pick(tracer.visible))
        if self.swarm.wants("view", 25):
            # A compiler rebuilds such an output outside its graph, from its base, sizes, strides and offset.
            among, partial = self.choices.one_of([outputs, tracer.visible]), list(filter(self.can_use, PARTIAL))
            is_partial = self.choices.chance(50) and partial
            steps += (
                views := self.apply(self.choices.one_of(partial), among) if is_partial else self.call("view", among)
            )
            replaced = reads(views) if self.choices.chance(50) else []
            outputs = [*(name for name in outputs if name not in replaced), *defined(views)]
        if not self.swarm.allows("loss"):
            outputs = [name for name in outputs if tracer.roots([name]) or not self.pool.requires_grad(name)]
        if not calls(steps) or not tracer.flow.run(tracer.roots(outputs)):
            # Something overwrote or cut off every path, so return the last value from before that as well.
            live = next((name for name in reversed(tracer.visible) if tracer.flow.run(tracer.roots([name]))), None)
            steps += self.scaled(live or self.pool.new_input((2, 2), "input"))
            outputs += defined(steps[-1:])
        self.outputs = outputs
        while missing := [name for name in tracer.flow.unreached_functions(self.roots) if name not in outputs]:
            outputs.append(missing[-1])

    @property
    def roots(self) -> list[torch.Tensor]:
        return self.tracer.roots([*self.outputs, *self.tracer.rewritten_inputs()])
