"""A higher-order function, such as `scan` or `jvp`, applied to a generated body."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Self

import msgspec
from msgspec.structs import replace

from ..ir.edits import rename, swap
from ..ir.facts import Facts, InvalidProgram
from ..ir.program import Program
from ..ir.steps import (
    STORED_NAMES,
    Call,
    Inside,
    Name,
    Node,
    Option,
    Options,
    Shape,
    Step,
    Word,
    arguments,
    defined,
    require_declared,
    walk,
)
from ..ir.text import function, tupled
from ..ops import OPS
from ..ops.op import Draw, Spelling, spell
from ..removal import pruned
from ..tables.invocation import refusing
from .bodies import connected, has_only_zero_gradients, lacks_gradient, seeing_one_of_each_memory
from .construct import Body, Construct, Names, Region, features_of_steps, held

if TYPE_CHECKING:
    from ...oracles.render.jax_model import JaxWriter
    from ...oracles.render.torch_model import TorchWriter
    from ..generate.builder import Builder
    from ..tracing.tracer import Tracer

# What a body is first handed: an operand by its position, and the dimensions that are sliced off it, one by one.
Variable = tuple[int, Sequence[int]]

_DECLARED: dict[str, HigherOrder] = {}
# Tracing runs every trip of every loop, so this also bounds the time that a stored program can take.
_MAX_DEPTH = 3
# Of the transforms inside one another, in a generated or swept program.
_MOST_DERIVATIVES = 3
# A body runs any number of times, on tensors of any strides, and takes no Python number.
_NEVER_INSIDE = ("hook", "module_hook", "graph_break", "disable", "saved_hooks", "metadata", "op:as_strided", "branch")
_NEVER_INSIDE += ("unmaterialized", "reentrant", *(f"op:{op.name}" for op in OPS.values() if op.has_state or op.takes))


@dataclass(eq=False, kw_only=True)
class HigherOrder(Region):
    # Over the operands and options, the `body` function, and `outs`. A string may also name `out0`, `out1` and so on.
    torch: Spelling
    jax: Spelling
    # The first operand is chosen as for an op, and `draw` adds the others and returns the options.
    suits: Shape = ()
    accepts: Callable[[Shape], bool] = lambda _: True
    draw: Callable[[Draw], Options | None] = lambda _: None
    # How many operands it takes, and the options that it may have, each with the values that it may take.
    operands: range = range(1, 2)
    options: Mapping[str, Sequence[Option]] = field(default_factory=dict)
    # Given the number of operands and the options.
    variables: Callable[..., Sequence[Variable]] = lambda *_, **__: [(0, ())]
    # How the body hands back each result, in both libraries.
    results: int = 1
    returning: str = "{}"
    jax_returning: str = "{}"
    outs: int = 1
    # The first result is the first variable of the next call.
    carries: bool = False
    # The compiler captures the body as a subgraph, whose inputs and results may share no memory.
    is_subgraph: bool = False
    # The subgraph is passed the operands themselves or views of them, and so may not close over them too.
    is_passed_operands: bool = False
    # With a decorator the body stands before the model, and is passed what it reads as `closed`.
    decorator: str = ""
    # What its body cannot hold, and the bodies that cannot hold it.
    not_inside: Names = ()
    not_within: Names = ()
    # It is handed only tensors of no dimensions.
    is_elementwise: bool = False
    # What it takes of its body. Findings are told apart by this, since the transforms are built from one another.
    derivatives: Sequence[Literal["forward_mode", "reverse_mode"]] = ()
    # What is wrong with these operands, if eager's stand-in for it does not say.
    refuses: Callable[..., str | None] = lambda *_: None

    def __post_init__(self) -> None:
        super().__post_init__()
        _DECLARED[self.name] = self
        STORED_NAMES["function"].add(self.name)
        self.not_inside = (*_NEVER_INSIDE, *self.not_inside)
        self.generate, self.weight = self._generate, self.weight or 0
        self.forms = [self._form] if self.operands.start == 1 else []

    def _form(self, body: Body) -> Application | None:
        """The steps work on the last variable, in the place of their operand."""
        handed = self.variables(1)
        if not body.steps or any(len(dims) > len(body.shapes[body.operand]) for _, dims in handed):
            return None
        within = (
            sum(len(_DECLARED[b].derivatives) for b in inside if b in _DECLARED) for _, inside in walk(body.steps)
        )
        if len(self.derivatives) + max(within) > _MOST_DERIVATIVES:
            return None
        variables = tuple(body.name_like(body.operand) for _ in handed)
        inner = rename(Program(1, (), body.steps, (body.result,)), {body.operand: variables[-1]})
        steps, (result,) = inner.steps, inner.outputs
        for variable in variables[:-1]:
            joining, result = body.call("add", result, variable)
            steps = (*steps, joining)
        outs = tuple(body.name_like(body.result) for _ in range(self.outs))
        return Application(self.name, (body.operand,), variables, steps, (result,) * self.results, outs)

    def _generate(self, builder: Builder) -> list[Step]:
        pool, tracer = builder.pool, builder.tracer
        if set(self.not_within).intersection(tracer.inside) or not self._is_worth_nesting(builder):
            return []
        steps, operands, options = self._operands(builder)
        if not operands:
            return steps
        builder.begin_region(self.name)
        variables = tuple(f"t{pool.serial()}" for _ in self.variables(len(operands), **options))
        step = Application(self.name, operands, variables, (), (), (), options)
        unread, known = pool.unread, set(tracer.values)
        try:
            with seeing_one_of_each_memory(tracer, operands if self.is_subgraph else None), step.entered(tracer):
                body, results = self._body(builder, step)
            outs = tuple(f"t{pool.serial()}" for _ in range(self.outs))
            step = replace(step, steps=body, results=results, outs=outs)
            step.close(tracer)
        except InvalidProgram:
            # Only running it whole tells, for instance, that some op has no forward derivative.
            tracer.forget(tracer.values.keys() - known - tracer.roles.keys())
            pool.unread = unread
            return steps
        pool.unread = unread
        builder.consume(arguments(step), outs if builder.choices.chance(40) else outs[-1:])
        return [*steps, step]

    def _is_worth_nesting(self, builder: Builder) -> bool:
        """Each further loop multiplies the trips, and each further derivative the size of the graph."""
        around = [_DECLARED[body] for body in builder.tracer.inside if body in _DECLARED]
        if self.is_subgraph and (loops := sum(each.is_subgraph for each in around)):
            return builder.choices.chance(40 // loops**2)
        return sum(len(each.derivatives) for each in (*around, self)) <= _MOST_DERIVATIVES

    def _operands(self, builder: Builder) -> tuple[list[Step], tuple[str, ...], Options]:
        """And the steps that make the first, if no value fits."""
        pool, steps = builder.pool, []

        def fits(name: str) -> bool:
            shape = pool.shape(name)
            return all(shape) and (shape == self.suits if self.suits else self.accepts(shape))

        if not (fitting := list(filter(fits, builder.candidates()))):
            shape = self.suits or (3, 2)
            steps = builder.attempt("mean_all", [pool.pick(builder.candidates())])
            steps += builder.attempt("add", [pool.new_input(shape), *defined(steps)]) if steps else []
            fitting = list(filter(fits, defined(steps)))
        try:
            operands = builder.operands_from(pool.pick(fitting))
            options = self.draw(operands) or {}
        except InvalidProgram:
            return steps, (), {}
        return steps, tuple(operands.args), options

    def _body(self, builder: Builder, step: Application) -> tuple[tuple[Step, ...], tuple[str, ...]]:
        pool, tracer, start = builder.pool, builder.tracer, step.variables[0]
        pool.unread = []
        builder.consume([], step.variables[::-1])
        outside = [name for name in tracer.visible if name not in step.variables]
        hidden = [name for name in outside if pool.shape(name)] if self.is_elementwise else []
        hidden += step.operands if self.is_passed_operands else ()
        # Most steps start from what the body is handed, and take what it closes over as a further operand.
        among = None if builder.choices.chance(25) and not hidden else step.variables
        with builder.swarm.without(self.not_inside), pool.hiding(hidden), builder.starting_from(among):
            steps = builder.body(60)
            made = [name for name in pool.unread if name in defined(steps) and name in tracer.visible]
            fitting = [name for name in made if not self.carries or pool.shape(name) == pool.shape(start)]
            steps, result = connected(builder, steps, [start, *fitting][-1], step.variables)
            results = [result] * self.results
            if self.carries or (self.is_subgraph and tracer.values[result].parent) or result == start:
                # What is carried stays bounded, as in a recurrent layer.
                steps += builder.attempt(builder.choices.one_of(["tanh", "sin"]), [result])
                results[0] = [result, *defined(steps[-1:])][-1]
        return tuple(steps), tuple(results)


class Application(Node, Step, frozen=True, tag="application", tag_field="step"):
    """The body, a function from `variables` to `results`, also reads values from outside. It is run to be traced."""

    function: Word
    operands: tuple[Name, ...]
    variables: tuple[Name, ...]
    steps: tuple[Step, ...]
    results: tuple[Name, ...]
    outs: tuple[Name, ...]
    options: Options = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        require_declared("function", [self.function])

    @property
    def declared(self) -> HigherOrder:
        return _DECLARED[self.function]

    @property
    def closed_over(self) -> list[str]:
        return arguments(replace(self, operands=()))

    @property
    def _handed(self) -> Sequence[Variable]:
        return self.declared.variables(len(self.operands), **self.options)

    def bodies(self) -> dict[str, tuple[Step, ...]]:
        return {self.function: self.steps}

    def with_bodies(self, change: Callable[[tuple[Step, ...]], tuple[Step, ...]]) -> Self:
        return replace(self, steps=change(self.steps))

    def returns(self) -> Sequence[str]:
        return self.outs

    def mentions(self) -> Sequence[str]:
        return [*self.operands, *self.results]

    def parameters(self, body: str) -> Sequence[str]:
        return self.variables

    def renamed(self, new: Callable[[str], str]) -> Self:
        fields = ("operands", "variables", "results", "outs")
        return replace(self, **{name: tuple(map(new, getattr(self, name))) for name in fields})

    def constructs(self, inside: Inside) -> Iterable[str]:
        return filter(None, [self.function, self.declared.variant_of])

    def replay(self, tracer: Tracer, program: Program) -> None:
        declared = self.declared
        known = all(repr(value) in map(repr, declared.options.get(key, ())) for key, value in self.options.items())
        counts = (len(self.results), len(self.outs)) == (declared.results, declared.outs)
        if not (known and counts and len(self.operands) in declared.operands):
            raise InvalidProgram(f"{self.function} has the wrong operands, results or options")
        with self.entered(tracer):
            tracer.replay(self.steps, program)
        self.close(tracer)

    @contextmanager
    def entered(self, tracer: Tracer) -> Iterator[None]:
        """The body is traced once, on what its first call is handed."""
        tracer.require_visible(self.operands)
        if len(self.variables) != len(self._handed):
            raise InvalidProgram(f"the body of {self.function} has the wrong number of variables")
        # An earlier call may have each length one longer.
        if not self.declared.accepts(tuple(max(length - 1, 1) for length in tracer.values[self.operands[0]].shape)):
            raise InvalidProgram(f"the operand of {self.function} is too large, or has no dimension")
        if sum(body in _DECLARED for body in tracer.inside) >= _MAX_DEPTH:
            raise InvalidProgram(f"higher-order functions are nested more than {_MAX_DEPTH} deep")
        with tracer.called_body(self.function):
            for name, (position, dims) in zip(self.variables, self._handed, strict=True):
                tracer.define_variable(name, self.operands[position], dims)
            yield

    def close(self, tracer: Tracer) -> None:
        """What the tracer must know once the body has run."""
        declared, values, args = self.declared, tracer.values, arguments(self)
        tracer.require_visible(self.results)
        if refused := features_of_steps(self.steps).intersection(declared.not_inside):
            raise InvalidProgram(f"the body of {self.function} cannot hold {min(refused)}")
        if around := set(declared.not_within).intersection(tracer.inside):
            raise InvalidProgram(f"{self.function} cannot stand in {min(around)}")
        if tracer.integers or len({values[name].dtype for name in args}) > 1:
            raise InvalidProgram(f"{self.function} is not for integers, or for several dtypes")
        if reason := declared.refuses(*(values[name].shape for name in self.operands)):
            raise InvalidProgram(reason)
        if declared.carries and values[self.results[0]].shape != values[self.variables[0]].shape:
            raise InvalidProgram(f"what {self.function} carries must keep its shape")
        if declared.is_elementwise and any(values[x].shape for x in [*self.closed_over, *defined(self.steps)]):
            raise InvalidProgram(f"the body of {self.function} works on single numbers")
        if declared.is_subgraph:
            self._require_own_memories(tracer)
        tracer.hide(defined([self]))
        tracer.call_whole(self, self.results)
        for out in self.outs[:-1]:
            # A hook on it would also see what comes back through the last, which may be computed from it.
            values[out].hookable = False
        is_outermost = not traits_of_bodies(tracer.inside) & {"derivative"}
        if declared.derivatives and is_outermost:
            with refusing():
                if has_only_zero_gradients(values[self.outs[-1]].tensor, [values[name].tensor for name in args]):
                    raise InvalidProgram("whether a derivative that is constant needs a gradient is unsettled")
        if declared.is_subgraph:
            for out in self.outs:
                if any(lacks_gradient(tracer, values[out].tensor, name) for name in args):
                    raise InvalidProgram(
                        "whether a tensor that the body does not differentiate gets zeros is unsettled"
                    )
                # A copy or a stack, which nothing has saved.
                values[out].memory.frozen = bool(declared.decorator)

    def _require_own_memories(self, tracer: Tracer) -> None:
        handed = {*self.closed_over, *self.variables}
        names = [*handed, *(self.results if self.declared.returning == "{}" else ())]
        if self.declared.is_passed_operands:
            names += self.operands
        if len({id(tracer.values[name].memory) for name in names}) < len(names):
            raise InvalidProgram(f"the inputs and results of the body of {self.function} may not share memory")

    def _spelled(self, spelling: Spelling, body: str, closed: Sequence[str] = ()) -> list[str]:
        names = {"body": body, "outs": ", ".join(self.outs), "closed": "".join(f", {name}" for name in closed)}
        if isinstance(spelling, str):
            names |= {f"out{position}": out for position, out in enumerate(self.outs)}
        return spell(spelling, self.operands, self.options, **names).splitlines()

    def torch(self, writer: TorchWriter) -> list[str]:
        declared = self.declared
        body = [*writer.lines(self.steps), f"return {', '.join(map(declared.returning.format, self.results))}"]
        if declared.decorator:
            closed = writer.all_arguments(replace(self, operands=()))
            name = writer.decorated(declared.decorator, "layer_body", [*self.variables, *closed], body)
            return self._spelled(declared.torch, name, closed)
        name = writer.numbered("body")
        return [*function(name, self.variables, body), "", *self._spelled(declared.torch, name)]

    def jax(self, writer: JaxWriter) -> list[str]:
        declared, name = self.declared, writer.numbered("body")
        body = [
            *writer.in_function(self.steps),
            f"return {', '.join(map(declared.jax_returning.format, self.results))}",
        ]
        lines = [*function(name, self.variables, body), *self._spelled(declared.jax, name)]
        if writer.no_grad:
            lines.append(f"{tupled(self.outs)} = jax.lax.stop_gradient([{', '.join(self.outs)}])")
        return [*lines, *writer.hooks_on(self.outs)]

    def inlinings(self) -> Iterable[tuple[Sequence[Step], Sequence[str]]]:
        """Its first call."""
        first: list[Step] = []
        for name, (position, dims) in zip(self.variables, self._handed, strict=True):
            op, options = (
                ("select", {"dim": dims[0], "at": 0}) if len(dims) == 1 else ("mean_all" if dims else "clone", {})
            )
            first.append(Call(op, (self.operands[position],), name, dict(options)))
        return [([*first, *self.steps], (*self.results, *self.results)[: len(self.outs)])]

    def simplified(self, program: Program, facts: Facts) -> Iterator[Program]:
        simpler = [replace(self, options={k: v for k, v in self.options.items() if k != key}) for key in self.options]
        simpler.append(replace(self, results=self.results[:1] * len(self.results)))
        simpler.append(replace(self, operands=self.operands[:-1] or self.operands))
        yield from (pruned(swap(program, self, each)) for each in simpler)
        if len(self.operands) > 1 and len(self.variables) > 1:
            fewer = replace(self, operands=self.operands[:1], variables=self.variables[:1])
            yield pruned(rename(swap(program, self, fewer), {self.variables[1]: self.variables[0]}))

    def complexity(self) -> int:
        return len(self.operands) + len(self.options) + len(set(self.results))


def traits_of_bodies(inside: Inside) -> set[str]:
    """Their names, but for the transforms only whether a derivative is taken in forward mode, and whether twice."""
    taken = [_DECLARED[body].derivatives for body in inside if body in _DECLARED]
    others = {body for body in inside if not (body in _DECLARED and _DECLARED[body].derivatives)}
    is_forward = any(list(each) == ["forward_mode"] for each in taken)
    return others | held(derivative=any(taken), forward_mode=is_forward, second_derivative=sum(map(len, taken)) > 1)


def one_of(kinds: Sequence[Construct]) -> Callable[[Builder], list[Step]]:
    """The `generate` of a construct that these are the variants of."""

    def generate(builder: Builder) -> list[Step]:
        allowed = [each for each in kinds if builder.swarm.allows(each.name)]
        focused = [each for each in allowed if each.name in builder.swarm.focus]
        # Inside one of them any may follow, so that they are composed.
        percent = 30 if any(each.name in builder.tracer.inside for each in kinds) else 80
        chosen = builder.choices.preferring(focused, percent, allowed) if allowed else None
        return chosen.generate(builder) if chosen and chosen.generate else []

    return generate
