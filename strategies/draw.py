"""Draws a program step by step, running each step as it is drawn."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from hypothesis import reject
from hypothesis import strategies as st

from .choices import Choices
from .edits import tidy
from .facts import InvalidProgram
from .operands import MAX_INPUTS, OperandDraw, Pool
from .ops import FAMILIES, OPS, Op
from .program import (
    Call,
    Checkpoint,
    DType,
    Function,
    Layout,
    Options,
    Program,
    Role,
    Schedule,
    Settings,
    Step,
    arguments,
    defined,
)
from .tracer import Tracer, trace

FEATURES = {
    "pointwise": 22,
    "reduction": 9,
    "matmul": 5,
    "indexing": 9,
    "view": 14,
    "write": 12,
    "effect": 8,
    "checkpoint": 6,
    "function": 7,
}
DTYPES: dict[DType, int] = {"float64": 9, "float32": 8, "bfloat16": 2, "float16": 1}
COTANGENTS: dict[Layout, int] = {"contiguous": 6, "transposed": 2, "expanded": 2}
FIRST_ROLES: dict[Role, int] = {"input": 2, "activation": 1}
WRITTEN_ROLES: dict[Role, int] = {"constant": 3, "activation": 1}
MAX_DEPTH = 3


class Builder:
    def __init__(self, choices: Choices, max_steps: int, integers: bool) -> None:
        self.choices = choices
        self.tracer = Tracer(integers)
        self.pool = Pool(choices, self.tracer)
        self.budget = max_steps
        # Swarm testing: with some features banned, the others meet more often.
        self.banned = {feature for feature in FEATURES if choices.chance(20) and feature != "pointwise"}
        # In a backward, the values that depend on a cotangent.
        self.flowing: list[str] | None = None

    def body(self, percent_more: int, at_least: int = 1) -> list[Step]:
        steps: list[Step] = []
        for attempt in range(4 * self.budget):
            drawn = self.choices.draw(_one_step(self, percent_more, attempt < at_least)) if self.budget > 0 else None
            if drawn is None:
                break
            steps += drawn
        return steps

    def step(self) -> list[Step]:
        feature = self.choices.weighted(FEATURES)
        if feature in self.banned:
            feature = "pointwise"
        if feature in ("checkpoint", "function") and (len(self.tracer.inside) >= MAX_DEPTH or self.budget < 3):
            return []
        match feature:
            case "checkpoint":
                return self.checkpoint()
            case "function":
                return self.function()
            case "write":
                return self.write()
        return self.call(feature, self.candidates())

    def candidates(self) -> list[str]:
        return [name for name in self.tracer.visible if self.flowing is None or name in self.flowing]

    def call(self, family: str, among: Sequence[str]) -> list[Step]:
        op = self.choices.one_of([op for op in FAMILIES[family] if op.exact or not self.tracer.integers])
        try:
            operands = OperandDraw(
                self.pool, self.pool.pick([x for x in among if len(self.pool.shape(x)) >= op.min_rank])
            )
            options = op.draw(operands) or {}
            return [self.emit(op, operands.args, options)]
        except InvalidProgram:
            return []

    def emit(self, op: Op, args: Sequence[str], options: Options) -> Call:
        call = Call(op.name, tuple(args), f"t{self.pool.serial()}" if op.returns else None, options)
        self.tracer.call(call)
        self.budget -= 1
        if op.kind not in ("log", "tally"):
            self.consume(args, [call.out or args[0]])
        return call

    def consume(self, read: Sequence[str], made: Sequence[str]) -> None:
        self.pool.unread = [*(name for name in self.pool.unread if name not in read), *made]
        if self.flowing is not None:
            self.flowing += made

    def write(self) -> list[Step]:
        """Writes through views are rare by chance, so most writes make their view first."""
        targets = [name for name in self.candidates() if self.tracer.writable(name)]
        steps: list[Step] = []
        if self.choices.chance(15) and not self.tracer.inside and len(self.pool.inputs) < MAX_INPUTS:
            # Few of the caller's tensors are writable, and those that need no gradient take another compiler path.
            targets = [self.pool.new_input(self.pool.new_shape(), self.choices.weighted(WRITTEN_ROLES))]
        if not targets:
            steps += self.call("pointwise", self.candidates())
            targets = defined(steps)
        views: list[Step] = []
        if targets and self.choices.chance(60):
            views = self.call("view", targets)
            targets = defined(views) or targets
        steps += [*views, *self.call("write", targets)]
        if views and self.choices.chance(70):
            # Carry on from the base, which shows whether the write reached it.
            self.consume(targets, arguments(views[0])[:1])
        return steps

    def checkpoint(self) -> list[Step]:
        reentrant = self.choices.chance(35)
        self.budget -= 1
        with self.tracer.region("checkpoint"):
            steps = self.body(70)
            if not set(defined(steps)) & set(self.pool.unread):
                steps += self.scaled(self.candidates()[-1])
        checkpoint = Checkpoint(tuple(steps), reentrant)
        self.tracer.close_checkpoint(checkpoint)
        return [checkpoint]

    def function(self) -> list[Step]:
        self.budget -= 1
        start = self.pool.pick(self.candidates())
        with self.tracer.region("forward"):
            forward = self.body(55, at_least=0 if self.choices.chance(15) else 1)
        made = [name for name in defined(forward) if name in self.tracer.visible]
        results = (made or [start])[-1:]
        others = made if self.choices.chance(15) else made[:-1]
        if self.choices.chance(35) and others:
            results.append(self.choices.one_of(others))
        outs = tuple(f"t{self.pool.serial()}" for _ in results)
        grads = tuple(f"g{self.pool.serial()}" for _ in results)
        args = arguments(Function(tuple(forward), tuple(results), outs, grads, (), ()))
        outer, self.flowing = self.flowing, list(grads)
        with self.tracer.backward_body(grads, results):
            self.consume([], grads)
            backward = self.call("effect", grads) if "effect" not in self.banned and self.choices.chance(30) else []
            backward += self.body(50, at_least=0)
            gradients = self.gradients(args, backward)
        self.flowing = outer
        step = Function(
            tuple(forward), tuple(results), outs, grads, tuple(backward), gradients, self.choices.chance(15)
        )
        self.tracer.close_function(step)
        self.consume([*args, *defined([step])], outs)
        return [step]

    def gradients(self, args: Sequence[str], backward: list[Step]) -> tuple[tuple[str, str], ...]:
        """Appends to `backward` the steps that give each argument a gradient of its shape."""
        pairs = []
        for arg in args:
            if not self.pool.requires_grad(arg) or (pairs and self.choices.chance(20)):
                continue
            flowing = self.candidates()
            fitting = [name for name in flowing if self.pool.shape(name) == self.pool.shape(arg)]
            if fitting:
                gradient = self.pool.pick(fitting)
                # A backward that is the true derivative would hide the compiler's ignoring it.
                steps = [] if self.choices.chance(15) else self.scaled(gradient)
            else:
                gradient = self.pool.pick(flowing)
                steps = self.attempt(lambda: self.emit(OPS["sum_all"], [gradient], {}))  # noqa: B023
                steps += self.attempt(lambda: self.emit(OPS["mul"], [*defined(steps), arg], {}))  # noqa: B023
            backward += steps
            gradient = [gradient, *defined(steps)][-1]
            if self.pool.shape(gradient) == self.pool.shape(arg):
                pairs.append((arg, gradient))
        return tuple(pairs)

    def scaled(self, name: str) -> list[Step]:
        factor = self.choices.one_of([3, -2])
        return self.attempt(lambda: self.emit(OPS["scale"], [name], {"value": factor})) or [
            self.emit(OPS["neg"], [name], {})
        ]

    def attempt(self, emit: Callable[[], Call]) -> list[Step]:
        try:
            return [emit()]
        except InvalidProgram:
            return []

    def outputs(self, steps: list[Step]) -> list[str]:
        """Everything unread, and now and then a value that is read as well. May append a step."""
        visible = self.tracer.visible
        outputs = [name for name in dict.fromkeys(self.pool.unread) if name in visible]
        while len(outputs) < 6 and self.choices.chance(20):
            outputs.append(self.pool.pick(visible))
        if not steps or not self.tracer.gradient_flows(outputs):
            # Something overwrote or cut off every path, so return the last value from before that as well.
            live = next((name for name in reversed(visible) if self.tracer.gradient_flows([name])), None)
            steps += self.scaled(live or self.pool.new_input((2,), "input"))
            outputs += defined(steps[-1:])
        while unreached := [name for name in self.tracer.unreached_functions(outputs) if name not in outputs]:
            outputs.append(unreached[-1])
        return outputs


@st.composite
def _one_step(draw: st.DrawFn, builder: Builder, percent_more: int, forced: bool) -> list[Step] | None:
    """The flag that continues a body shares a span with its step, so Hypothesis can delete both together."""
    return builder.step() if Choices(draw).chance(percent_more) or forced else None


@st.composite
def draw_program(draw: st.DrawFn, max_steps: int) -> Program:
    choices = Choices(draw)
    dtype = choices.weighted(DTYPES)
    integers = choices.chance(25) and dtype in ("float64", "float32")
    schedule = Schedule(choices.weighted(COTANGENTS))
    settings = Settings(dynamic=choices.chance(10))
    builder = Builder(choices, max_steps, integers)
    try:
        with torch.enable_grad():
            role = choices.weighted(FIRST_ROLES)
            builder.pool.new_input(builder.pool.new_shape(), role)
            steps = builder.body(92, at_least=1)
            outputs = builder.outputs(steps)
        inputs = tuple(builder.pool.inputs)
        program = tidy(Program(1, inputs, tuple(steps), tuple(outputs), dtype, integers, schedule, settings))
        # Drawing looks at tensors, which can change what autograd accepts, so replay once untouched.
        trace(program)
    except InvalidProgram:
        reject()
    return program
