"""`torch.cond`. Each trial has other data, so one compiled graph often takes both branches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from ....ir.edits import swap
from ....ir.facts import Facts, InvalidProgram
from ....ir.program import Program
from ....ir.steps import Inside, Name, Node, Step, defined, reads
from ....ir.text import function
from ....removal import pruned
from ...bodies import connected, lacks_gradient, seeing_one_of_each_memory
from ...construct import Body, Region, features_of_steps
from ..families import SUBCLASSES, TAKING_SCALARS

if TYPE_CHECKING:
    from .....oracles.render.jax_model import JaxWriter
    from .....oracles.render.torch_model import TorchWriter
    from ....generate.builder import Builder
    from ....tracing.tracer import Tracer

_BRANCHES = ("if_true", "if_false")
# Data have three decimals, so no sum of them is at this boundary.
_PREDICATE = "{}.sum() > 0.0005"
# A branch may have no side effect, and its operands are tensors.
_NOT_INSIDE = ("effect", "hook", "module_hook", "module", "graph_break", "random", "saved_hooks")
_NOT_INSIDE += ("disable", "ruled_function", "collective", "data_dependent", *TAKING_SCALARS)
_COND = """\
def cond(pred, true_fn, false_fn, operands):
    if torch.compiler.is_compiling() or torch._subclasses.fake_tensor.is_fake(pred):
        return torch.cond(pred, true_fn, false_fn, operands)
    # The same without the compiler, which torch.cond would call. Every operand gets a gradient, if only zeros.
    result = (true_fn if pred else false_fn)(*operands)
    return result + sum(t[None][:0].sum() for t in operands).to(result.dtype)"""


class Cond(Node, Step, frozen=True, tag="cond", tag_field="step"):
    """`out` is the first of `results` if the sum of `tested` is positive, and else the second."""

    tested: Name
    if_true: tuple[Step, ...]
    if_false: tuple[Step, ...]
    results: tuple[Name, Name]
    out: Name

    @property
    def operands(self) -> list[str]:
        own = defined([self])
        return [
            name for name in dict.fromkeys([*reads([*self.if_true, *self.if_false]), *self.results]) if name not in own
        ]

    def bodies(self) -> dict[str, tuple[Step, ...]]:
        return {"if_true": self.if_true, "if_false": self.if_false}

    def with_bodies(self, change: Callable[[tuple[Step, ...]], tuple[Step, ...]]) -> Self:
        return replace(self, if_true=change(self.if_true), if_false=change(self.if_false))

    def returns(self) -> Sequence[str]:
        return [self.out]

    def mentions(self) -> Sequence[str]:
        return [self.tested, *self.results]

    def renamed(self, new: Callable[[str], str]) -> Self:
        return replace(self, tested=new(self.tested), results=tuple(map(new, self.results)), out=new(self.out))

    def constructs(self, inside: Inside) -> Iterable[str]:
        return ["cond"]

    def replay(self, tracer: Tracer, program: Program) -> None:
        tracer.require_visible([self.tested])
        for (branch, steps), result in zip(self.bodies().items(), self.results, strict=True):
            with tracer.region(branch):
                tracer.replay(steps, program)
            tracer.require_visible([result])
            tracer.hide(defined(steps))
        self.close(tracer)

    def close(self, tracer: Tracer) -> None:
        """What the tracer must know once both branches have run."""
        if refused := features_of_steps([self]).intersection(_NOT_INSIDE):
            raise InvalidProgram(f"a branch of a cond cannot hold {min(refused)}")
        operands, (first, second) = ([tracer.values[name] for name in names] for names in (self.operands, self.results))
        if len({id(operand.memory) for operand in operands}) < len(operands):
            raise InvalidProgram("the operands of a cond may not share memory")
        if (first.shape, first.dtype) != (second.shape, second.dtype):
            raise InvalidProgram("the branches of a cond return one shape and dtype")
        either = (first.tensor + second.tensor).contiguous()
        if any(lacks_gradient(tracer, either, name) for name in self.operands):
            raise InvalidProgram("whether an operand that neither branch differentiates gets zeros is unsettled")
        for operand in operands:
            operand.memory.frozen = True
        tracer.define(self.out, either / 2, first.dtype)

    def torch(self, writer: TorchWriter) -> list[str]:
        names, lines = [writer.numbered(branch) for branch in _BRANCHES], []
        for name, steps, result in zip(names, self.bodies().values(), self.results, strict=True):
            # The branches must agree in their strides too.
            body = [*writer.lines(steps), f"return {result}.clone(memory_format=torch.contiguous_format)"]
            lines += [*function(name, self.operands, body), ""]
        return [
            *lines,
            f"{self.out} = cond({_PREDICATE.format(self.tested)}, {', '.join(names)}, [{', '.join(self.operands)}])",
        ]

    def jax(self, writer: JaxWriter) -> list[str]:
        names, lines = [writer.numbered(branch) for branch in _BRANCHES], []
        for name, steps, result in zip(names, self.bodies().values(), self.results, strict=True):
            lines += function(name, self.operands, [*writer.in_function(steps), f"return {result}"])
        value = f"jax.lax.cond({', '.join([_PREDICATE.format(self.tested), *names, *self.operands])})"
        value = f"jax.lax.stop_gradient({value})" if writer.no_grad else value
        return [*lines, f"{self.out} = {value}", *writer.hooks_on([self.out])]

    def inlinings(self) -> Iterable[tuple[Sequence[Step], Sequence[str]]]:
        return [(self.if_true, self.results[:1]), (self.if_false, self.results[1:])]

    def simplified(self, program: Program, facts: Facts) -> Iterable[Program]:
        return [pruned(swap(program, self, replace(self, tested=name))) for name in self.operands]

    def complexity(self) -> int:
        return self.tested not in self.operands


def _branch(builder: Builder, name: str, start: str) -> tuple[tuple[Step, ...], str]:
    """Steps, and a result of the shape of `start` that depends on all that they read and make."""
    pool, tracer = builder.pool, builder.tracer
    pool.unread = [start]
    with tracer.region(name), builder.swarm.without(_NOT_INSIDE):
        steps, result = connected(builder, builder.body(55), start)
    tracer.hide(defined(steps))
    return tuple(steps), result


def _generate(builder: Builder) -> list[Step]:
    pool, tracer = builder.pool, builder.tracer
    builder.begin_region("cond")
    tested, start = pool.pick(builder.candidates()), pool.pick(builder.candidates())
    unread = pool.unread
    with seeing_one_of_each_memory(tracer, [start]):
        (if_true, first), (if_false, second) = (_branch(builder, name, start) for name in _BRANCHES)
    cond = Cond(tested, if_true, if_false, (first, second), f"t{pool.serial()}")
    pool.unread = unread
    cond.close(tracer)
    builder.consume(cond.operands, [cond.out])
    return [cond]


def _as_first_branch(body: Body) -> Cond | None:
    other, result = body.call("scale", body.operand, value=3)
    return (
        Cond(body.operand, body.steps, (other,), (body.result, result), body.name_like(result)) if body.steps else None
    )


CONSTRUCTS = [
    Region(
        "cond",
        "With two generated branches, chosen by the sum of a value",
        phrase="torch.cond",
        rate=5,
        weight=0,
        generate=_generate,
        forms=[_as_first_branch],
        # With compiled autograd it meets a known bug at once.
        companions=["no_compiled_autograd"],
        conflicts={
            "the forward would not reach torch.cond": ["eager_forward"],
            "the eager reference cannot branch on a batch": ["vmap"],
            "its branches must return one dtype": ["autocast"],
            "a subclass has no single truth value, or no rule for it": SUBCLASSES,
        },
        prelude=_COND,
    )
]
