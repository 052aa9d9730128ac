"""Draws a model's steps one by one, running each as it is drawn."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import torch
from hypothesis import strategies as st

from ..constructs.features import PARENTS, features_of_steps
from ..ir.facts import InvalidProgram
from ..ir.program import (
    Block,
    BlockKind,
    Call,
    Checkpoint,
    Options,
    Policy,
    Role,
    Step,
    arguments,
    calls,
    defined,
    reads,
)
from ..ops import ARITHMETIC, FAMILIES, FAMILY_OF, LAYERS, OPS, OWN, Op
from ..tracing.tracer import Tracer
from .choices import Choices
from .functions import draw_function
from .operands import OperandDraw, Pool
from .swarm import Swarm

WEIGHTS = {
    "pointwise": 54,
    "reduction": 24,
    "matmul": 15,
    "indexing": 27,
    "view": 45,
    "write": 36,
    "effect": 28,
    "checkpoint": 24,
    "function": 44,
    **dict.fromkeys(["convolution", "pooling", "resampling", "attention"], 7),
    **dict.fromkeys(["module", "norm"], 4),
    # The rota of a campaign draws these, and the other layers too.
    **dict.fromkeys(
        ["nonlinearity", "special", "product", "lookup", "statistic", "sorting", "padding", "criterion"], 2
    ),
    # These mostly come as the theme of a program.
    **dict.fromkeys(["metadata", "hook", "module_hook", "custom_op", "graph_break", "no_grad", "saved_hooks"], 1),
    **dict.fromkeys(["random", "cast", "branch"], 1),
    # Always in focus, where there are any.
    OWN: 0,
}
_WEIGHTED = [name for name, weight in WEIGHTS.items() for _ in range(weight)]
POLICIES: tuple[Policy, ...] = ("save_products", "save_the_rest")
WRITTEN_ROLES: dict[Role, int] = {"constant": 3, "activation": 2}
MAX_DEPTH = 3
# PyTorch builds these out of ops that write in place.
_WRITE_INSIDE = """
    cosine_similarity cross_entropy hinge_embedding_loss nanmean nn_batchnorm1d nn_batchnorm2d nn_grucell pad_circular
    poisson_nll_loss rms_norm rrelu_eval
"""
_MUTATING = ("write", "metadata", "custom_op", "effect", "random", *(f"op:{op}" for op in _WRITE_INSIDE.split()))


class Builder:
    def __init__(self, choices: Choices, swarm: Swarm, max_steps: int, integers: bool) -> None:
        self.choices, self.swarm = choices, swarm
        self.tracer = Tracer(integers)
        self.pool = Pool(choices, swarm, self.tracer)
        self.budget = max_steps
        # In a backward, the values that depend on a cotangent.
        self.flowing: list[str] | None = None
        self.due = [OPS[name] for name in swarm.rota]

    def body(self, percent_more: int, at_least: int = 1) -> list[Step]:
        steps: list[Step] = []
        for attempt in range(4 * self.budget):
            drawn = self.choices.draw(_one_step(self, percent_more, attempt < at_least)) if self.budget > 0 else None
            if drawn is None:
                break
            steps += drawn
        return steps

    def step(self, feature: str | None = None) -> list[Step]:
        feature = feature or self.choices.preferring(self.swarm.focused(WEIGHTS), 30, _WEIGHTED)
        if not self.swarm.allows(feature):
            feature = next((name for name in WEIGHTS if name in FAMILIES and self.swarm.allows(name)), None)
        if feature is None or (feature not in FAMILIES and (len(self.tracer.inside) >= MAX_DEPTH or self.budget < 3)):
            return []
        match feature:
            case "checkpoint":
                return self.checkpoint()
            case "function":
                return draw_function(self)
            case "no_grad" | "saved_hooks":
                return self.block(feature)
            case "write":
                return self.write()
        if feature in ARITHMETIC and (steps := self.next_due(ARITHMETIC)):
            return steps
        return self.call(feature, self.candidates())

    def candidates(self) -> list[str]:
        return [name for name in self.tracer.visible if self.flowing is None or name in self.flowing]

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

    def apply(self, op: Op, among: Sequence[str]) -> list[Step]:
        if op.kind == "write" or op.consumes:
            inputs = [self.tracer.values[spec.name].memory for spec in self.pool.inputs]
            theirs = [name for name in among if any(self.tracer.values[name].memory is memory for memory in inputs)]
            among = among if self.swarm.allows("input_write") else [name for name in among if name not in theirs]
        fitting = self.fitting(op, among)
        steps: list[Step] = []
        # A layer's options may not suit its operand, which only running it tells.
        persistent = FAMILY_OF[op.name] in LAYERS or op.name in self.swarm.rota
        for attempt in range(3 if persistent else 1):
            if persistent and among and not steps and (not fitting or attempt == 2):
                steps = self.batched(self.pool.pick(among), op)
                fitting = self.fitting(op, defined(steps)[-1:])
            try:
                operands = OperandDraw(self.pool, self.pool.pick(fitting))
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
            if not (steps := self.attempt(lambda: self.emit(OPS["sum_all"], [name], {}))):
                return []
            name = defined(steps)[0]
        fresh = self.pool.new_input(op.suits or self.pool.batch_around(self.pool.shape(name), rank))
        return steps + self.attempt(lambda: self.emit(OPS["mul"], [fresh, name], {}))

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

    def write(self) -> list[Step]:
        """Writes through views are rare by chance, so most writes make their view first."""
        targets = [name for name in self.candidates() if self.tracer.writable(name)]
        steps: list[Step] = []
        if not self.tracer.depth and self.swarm.allows("input_write"):
            if self.swarm.wants("input_write", 15) and (theirs := [x for x in targets if x in self.pool.callers]):
                targets = theirs
            elif self.choices.chance(20):
                # Few of the caller's tensors are writable, and those without a gradient take another compiler path.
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

    def block(self, kind: BlockKind) -> list[Step]:
        if not torch.is_grad_enabled():
            return []
        self.swarm.use(kind)
        self.budget -= 1
        unread = self.pool.unread
        with self.tracer.region(kind):
            steps = self.body(45)
        if kind == "no_grad":
            # No gradient passes through the block, so what it read must still be used.
            self.pool.unread = list(dict.fromkeys([*self.pool.unread, *unread]))
        return [Block(kind, tuple(steps))]

    def checkpoint(self, percent_more: int = 70) -> list[Step]:
        if "checkpoint" in self.tracer.inside and not self.swarm.wants("nested_checkpoint", 100):
            return []
        self.swarm.use("checkpoint")
        selective = self.swarm.wants("selective", 20)
        reentrant = not selective and self.swarm.wants("reentrant", 35)
        policy = self.choices.one_of(POLICIES) if selective else "save_nothing"
        self.budget -= 1
        # A selective checkpoint refuses a write to anything that it has kept.
        with self.tracer.region("checkpoint"), self.swarm.without(_MUTATING if selective else ()):
            steps = self.body(percent_more)
            if not set(defined(steps)) & set(self.pool.unread):
                steps += self.scaled(self.candidates()[-1])
        checkpoint = Checkpoint(tuple(steps), reentrant, policy)
        self.tracer.close_checkpoint(checkpoint)
        return [checkpoint]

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

    def insist(self, feature: str, steps: list[Step]) -> list[Step]:
        """Steps that bring in a favoured construct or op, if `steps` lack it."""
        op = OPS.get(feature.removeprefix("op:")) if feature not in WEIGHTS else None
        added: list[Step] = []
        for attempt in range(8):
            if feature in features_of_steps([*steps, *added]):
                break
            self.budget = max(self.budget, 6)
            if op is None or not op.fits(()):
                added += self.step("function" if op else PARENTS.get(feature, feature))
                continue
            if attempt > 1:
                role: Role = self.choices.weighted(WRITTEN_ROLES) if op.kind == "write" else "input"
                fresh = self.pool.new_input(self.pool.new_shape(max(op.min_rank, 1)), role)
                added += self.scaled(fresh)
            added += self.apply(op, self.candidates())
        return added

    def outputs(self, steps: list[Step]) -> list[str]:
        """Everything unread, and now and then a value that is read as well, or a view. May append steps."""
        tracer = self.tracer
        outputs = [name for name in dict.fromkeys(self.pool.unread) if name in tracer.visible]
        while len(outputs) < 6 and self.choices.chance(20):
            outputs.append(self.pool.pick(tracer.visible))
        if self.swarm.wants("view", 12):
            # A compiler rebuilds such an output outside its graph.
            steps += (views := self.call("view", self.choices.one_of([outputs, tracer.visible])))
            replaced = reads(views) if self.choices.chance(50) else []
            outputs = [*(name for name in outputs if name not in replaced), *defined(views)]
        if not self.swarm.allows("loss"):
            outputs = [name for name in outputs if tracer.roots([name]) or not self.pool.requires_grad(name)]
        if not calls(steps) or not tracer.flow.run(tracer.roots(outputs)):
            # Something overwrote or cut off every path, so return the last value from before that as well.
            live = next((name for name in reversed(tracer.visible) if tracer.flow.run(tracer.roots([name]))), None)
            steps += self.scaled(live or self.pool.new_input((2, 2), "input"))
            outputs += defined(steps[-1:])
        while True:
            unreached = tracer.flow.unreached_functions(tracer.roots([*outputs, *tracer.rewritten_inputs()]))
            if not (missing := [name for name in unreached if name not in outputs]):
                return outputs
            outputs.append(missing[-1])


@st.composite
def _one_step(draw: st.DrawFn, builder: Builder, percent_more: int, forced: bool) -> list[Step] | None:
    """The flag that continues a body shares a span with its step, so Hypothesis can delete both together."""
    if not (Choices(draw).chance(percent_more) or forced):
        return None
    return [*(builder.next_due(LAYERS) if builder.due and builder.choices.chance(35) else []), *builder.step()]
