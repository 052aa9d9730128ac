"""A custom `autograd.Function`. Its backward is not the derivative, or a compiler that ignored it would pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal, Self

from msgspec.structs import replace

from ....ir.edits import rename, swap
from ....ir.facts import Facts, InvalidProgram
from ....ir.program import Program
from ....ir.steps import Call, Inside, Name, Node, Step, arguments, defined, reads, walk
from ....ir.text import function, indented, tupled
from ....ops import FAMILIES
from ....removal import as_input, fresh_names, pruned
from ...construct import Body, Construct, Lines, Region, held

if TYPE_CHECKING:
    from .....oracles.render.jax_model import JaxWriter
    from .....oracles.render.torch_model import TorchWriter
    from ....generate.builder import Builder
    from ....tracing.tracer import Tracer

Style = Literal["setup_context", "non_differentiable", "needs_input_grad", "unmaterialized", "non_tensor_output"]
_MAX_RESULTS = 4
_FREE_STYLES: tuple[Style, ...] = ("needs_input_grad", "unmaterialized", "non_tensor_output")


class Function(Node, Step, frozen=True, tag="function", tag_field="step"):
    """The forward's `results` become `outs`, whose cotangents arrive as `grads`.

    `gradients` pairs an argument with the backward's value for it; other arguments get None. What the
    backward reads is saved, or with `stash` kept as attributes of ctx.
    """

    keeps_derivative = False
    forward: tuple[Step, ...]
    results: tuple[Name, ...]
    outs: tuple[Name, ...]
    grads: tuple[Name, ...]
    backward: tuple[Step, ...]
    gradients: tuple[tuple[Name, Name], ...]
    stash: bool = False
    styles: tuple[Style, ...] = ()
    # With those styles, the position of the non-differentiable result, and that of the number among what it returns.
    marked_at: int = -1
    number_at: int = -1

    @property
    def marked(self) -> int | None:
        """The position of the result that is marked non-differentiable."""
        return self.marked_at % len(self.results) if "non_differentiable" in self.styles else None

    @property
    def lead(self) -> str:
        """The first out that is not marked, by which the tracer knows the Function."""
        return next((out for at, out in enumerate(self.outs) if at != self.marked), self.outs[0])

    def _with_number(self, names: Sequence[str], number: str = "_") -> list[str]:
        at = self.number_at % (len(names) + 1)
        return [*names[:at], number, *names[at:]] if "non_tensor_output" in self.styles else list(names)

    @property
    def saved(self) -> list[str]:
        own = {*defined(self.backward), *self.grads}
        used = [*reads(self.backward), *(value for _, value in self.gradients)]
        return [name for name in dict.fromkeys(used) if name not in own]

    def without_style(self, style: str) -> Function:
        return replace(self, styles=tuple(other for other in self.styles if other != style))

    def bodies(self) -> dict[str, tuple[Step, ...]]:
        return {"forward": self.forward, "backward": self.backward}

    def with_bodies(self, change: Callable[[tuple[Step, ...]], tuple[Step, ...]]) -> Self:
        return replace(self, forward=change(self.forward), backward=change(self.backward))

    def returns(self) -> Sequence[str]:
        return self.outs

    def mentions(self) -> Sequence[str]:
        return [*self.results, *(name for pair in self.gradients for name in pair)]

    def parameters(self, body: str) -> Sequence[str]:
        return self.grads if body == "backward" else ()

    def renamed(self, new: Callable[[str], str]) -> Self:
        results, outs, grads = (tuple(map(new, names)) for names in (self.results, self.outs, self.grads))
        gradients = {new(arg): new(value) for arg, value in self.gradients}
        return replace(self, results=results, outs=outs, grads=grads, gradients=tuple(gradients.items()))

    def constructs(self, inside: Inside) -> Iterable[str]:
        return {*held(function=True, stash=self.stash), *self.styles}

    def replay(self, tracer: Tracer, program: Program) -> None:
        if not 0 < len(self.results) == len(self.outs) == len(self.grads):
            raise InvalidProgram("a Function needs one out and one grad for each result")
        with tracer.region("forward", grad_enabled=False):
            tracer.replay(self.forward, program)
        with tracer.backward_body(self.grads, self.results):
            tracer.replay(self.backward, program)
        self.close(tracer)

    def close(self, tracer: Tracer) -> None:
        """What the tracer must know once both bodies have run."""
        tracer.require_visible(name for pair in self.gradients for name in pair)
        args, values = arguments(self), tracer.values
        for arg, gradient in self.gradients:
            if arg not in args or values[arg].shape != values[gradient].shape:
                raise InvalidProgram(f"{gradient} cannot be the gradient of {arg}")
        for name in self.saved:
            values[name].memory.frozen = True
        results = [values[name] for name in self.results]
        outs = tracer.flow.apply(self, [value.tensor for value in results], [values[name].tensor for name in args])
        tracer.hide(defined([self]))
        for name, result_name, result, tensor in zip(self.outs, self.results, results, outs, strict=True):
            out = tracer.define_alias(name, tensor, result_name)
            # PyTorch forbids writes to a view that a Function made, and to what it is a view of.
            shared = sum(other.memory is result.memory for other in results) > 1
            out.memory.frozen |= shared or result.parent is not None or result_name in args or out.base is not None
            tracer.hand_out(out)
        last = {id(tensor): name for name, tensor in zip(self.outs, outs, strict=True)}
        tracer.same_object |= {
            name: last[id(t)] for name, t in zip(self.outs, outs, strict=True) if last[id(t)] != name
        }

    def torch(self, writer: TorchWriter) -> list[str]:
        args = arguments(self)
        keep, fetch = self._keeping_and_fetching()
        gradients = dict(self.gradients)
        if "needs_input_grad" in self.styles:
            gradients = {a: f"{g} if ctx.needs_input_grad[{args.index(a)}] else None" for a, g in gradients.items()}
        forward, returned = writer.lines(self.forward), f"return {', '.join(self._with_number(self.results, '7'))}"
        backward = [*fetch, *writer.lines(self.backward), f"return {', '.join(gradients.get(a, 'None') for a in args)}"]
        if "setup_context" in self.styles:
            unpack = [f"{tupled(args)} = inputs", f"{', '.join(self._with_number(self.results))} = output"]
            methods = [
                function("forward", args, [*forward, returned]),
                function("setup_context", ["ctx", "inputs", "output"], [*unpack, *keep] if keep else ["pass"]),
            ]
        else:
            methods = [function("forward", ["ctx", *args], [*forward, *keep, returned])]
        methods.append(function("backward", ["ctx", *self._with_number(self.grads)], backward))
        body = [line for method in methods for line in ("", "@staticmethod", *method)]
        body = ["generate_vmap_rule = True", *body] if "vmap" in writer.program.schedule.actions else body[1:]
        name = writer.prefix.title().replace("_", "") + writer.numbered("Custom")
        writer.definitions[name] = "\n".join([f"class {name}(torch.autograd.Function):", *indented(body)])
        return [f"{', '.join(self._with_number(self.outs))} = {name}.apply({', '.join(args)})"]

    def _keeping_and_fetching(self) -> tuple[Lines, Lines]:
        """What the forward tells ctx, and what the backward starts with."""
        keep, fetch, saved = [], [], self.saved
        if self.stash:
            keep, fetch = [f"ctx.{x} = {x}" for x in saved], [f"{x} = ctx.{x}" for x in saved]
        elif saved:
            keep, fetch = [f"ctx.save_for_backward({', '.join(saved)})"], [f"{tupled(saved)} = ctx.saved_tensors"]
        if self.marked is not None:
            keep.append(f"ctx.mark_non_differentiable({self.results[self.marked]})")
        if "unmaterialized" in self.styles:
            keep.append("ctx.set_materialize_grads(False)")
            missing = " or ".join(f"{grad} is None" for grad in self.grads)
            fetch = [f"if {missing}:", f"    return {', '.join('None' for _ in arguments(self))}", *fetch]
        return keep, fetch

    def jax(self, writer: JaxWriter) -> list[str]:
        if self.lead in writer.facts.differentiated:
            return [*self._custom_vjp(writer), *writer.hooks_on(self.outs)]
        outs = [f"{out} = jax.lax.stop_gradient({x})" for out, x in zip(self.outs, self.results, strict=True)]
        return [*writer.in_function(self.forward), *outs, *writer.hooks_on(self.outs)]

    def _custom_vjp(self, writer: JaxWriter) -> list[str]:
        name, facts = writer.numbered("custom"), writer.facts
        args = [arg for arg in arguments(self) if arg not in writer.buffers]
        saved = "[" + ", ".join(x for x in self.saved if x not in writer.buffers) + "]"
        # If its backward is skipped, the Functions before it still run, on zeros.
        steps, given = ((), {}) if self.lead in facts.skipped else (self.backward, dict(self.gradients))
        gradients = [given.get(arg, f"jnp.zeros({facts.values[arg].shape})") for arg in args]
        forward = [*writer.in_function(self.forward), f"return [{', '.join(self.results)}], {saved}"]
        backward = [f"{saved}, [{', '.join(self.grads)}] = saved, grads", *writer.in_function(steps)]
        return [
            *function(f"{name}_forward", args, forward),
            *function(f"{name}_backward", ["saved", "grads"], [*backward, f"return {tupled(gradients)}"]),
            f"{name} = jax.custom_vjp(lambda *args: {name}_forward(*args)[0])",
            f"{name}.defvjp({name}_forward, {name}_backward)",
            f"{tupled(self.outs)} = {name}({', '.join(args)})",
            *(f"{out} = {same}" for out in self.outs if (same := facts.same_object.get(out))),
            *(f"{out} = jax.lax.stop_gradient({out})" for at, out in enumerate(self.outs) if at == self.marked),
        ]

    def inlinings(self) -> Iterable[tuple[Sequence[Step], Sequence[str]]]:
        return [(self.forward, self.results)]

    def simplified(self, program: Program, facts: Facts) -> Iterator[Program]:
        yield from (pruned(swap(program, self, simpler)) for simpler in self._simpler())
        for result, out, grad in zip(self.results, self.outs, self.grads, strict=True) if len(self.outs) > 1 else ():
            one = replace(self.without_style("non_differentiable"), results=(result,), outs=(out,), grads=(grad,))
            names = dict.fromkeys(self.outs, out) | dict.fromkeys(self.grads, grad)
            yield pruned(rename(swap(program, self, one), names))
        for at in range(len(self.outs)) if len(self.outs) > 2 else ():
            fewer = self._without_result(at)
            names = {self.outs[at]: fewer.outs[0], self.grads[at]: fewer.grads[0]}
            yield pruned(rename(swap(program, self, fewer), names))
        # The backward's steps as a model of their own.
        alone = replace(program, steps=(*self.forward, *self.backward), outputs=tuple(v for _, v in self.gradients))
        for grad in self.grads:
            alone = as_input(alone, facts, grad, "input")
        yield pruned(alone)

    def _without_result(self, at: int) -> Function:
        results, outs, grads = ((*names[:at], *names[at + 1 :]) for names in (self.results, self.outs, self.grads))
        fewer = replace(self, results=results, outs=outs, grads=grads)
        if self.marked in (None, at):
            return fewer.without_style("non_differentiable")
        return replace(fewer, marked_at=outs.index(self.outs[self.marked_at % len(self.outs)]))

    def _simpler(self) -> Iterator[Function]:
        yield replace(self, stash=False, styles=(), marked_at=-1, number_at=-1)
        yield replace(self, stash=False)
        yield replace(self, marked_at=-1)
        yield replace(self, number_at=-1)
        yield from map(self.without_style, self.styles)
        for arg in arguments(self):
            yield replace(self, backward=(), gradients=((arg, self.grads[0]),))
            for value in (*self.grads, *defined(self.backward)):
                yield replace(self, gradients=((arg, value),))
        for pair in self.gradients:
            yield replace(self, gradients=tuple(other for other in self.gradients if other != pair))

    def complexity(self) -> int:
        """A backward that passes the cotangent on is plainer than one that returns None."""
        arguments_and_nones = 2 * len(arguments(self)) - len(self.gradients)
        unusual = self.stash + len(self.styles) + (self.marked_at != -1) + (self.number_at != -1)
        return len(self.results) + arguments_and_nones + 2 * len(self.saved) + unusual


def functions(program: Program) -> list[Function]:
    return [step for step, _ in walk(program.steps) if isinstance(step, Function)]


def materializing(program: Program) -> Program:
    """The same model, with every Function handed zeros for a cotangent that it does not get."""
    while asking := [step for step in functions(program) if "unmaterialized" in step.styles]:
        program = swap(program, asking[0], asking[0].without_style("unmaterialized"))
    return program


def _rules(program: Program, facts: Facts, _: set[str]) -> Iterator[str]:
    for step in functions(program):
        args, saved = set(arguments(step)), set(step.saved)
        passed_on = {name for result in step.results for name in (result, facts.same_object.get(result))} & args
        savable = args - passed_on - set(step.results) if passed_on else args | set(step.results)
        if "setup_context" in step.styles and not saved <= savable:
            yield "setup_context saves only arguments and new results"
        if step.marked is not None:
            others = [facts.lineage(result)[-1] for result in step.results]
            marked = others.pop(step.marked)
            if not others or marked in others or marked != step.results[step.marked] or marked in args:
                yield "a non-differentiable result needs memory of its own, and another result"


def _generate(builder: Builder) -> list[Step]:
    choices, swarm, pool = builder.choices, builder.swarm, builder.pool
    builder.begin_region("function")
    start = pool.pick(builder.candidates())
    with builder.tracer.region("forward", grad_enabled=False):
        forward = builder.body(55, at_least=0 if choices.chance(15) else 1)
        styles: list[Style] = [style for style in _FREE_STYLES if swarm.wants(style)]
        made = [name for name in defined(forward) if name in builder.tracer.visible]
        results = (made or [start])[-1:]
        wants_more = choices.chance(35) or "unmaterialized" in styles
        while wants_more and len(results) < _MAX_RESULTS:
            # Now and then one tensor twice, or an argument as it came.
            others = [*made, start] if choices.chance(15) else [name for name in made if name not in results]
            if others:
                results.insert(choices.integer(0, len(results)), choices.one_of(others))
            wants_more = bool(others) and choices.chance(35)
        marked_at = -1
        if swarm.wants("non_differentiable"):
            styles.append("non_differentiable")
            forward += builder.scaled(choices.one_of(results))
            marked_at = choices.integer(-1, len(results) - 1)
            results.insert(marked_at % (len(results) + 1), defined(forward[-1:])[0])
    outs = tuple(f"t{pool.serial()}" for _ in results)
    grads = tuple(f"g{pool.serial()}" for _ in results)
    number_at = choices.integer(-1, len(results) - 1) if "non_tensor_output" in styles else -1
    step = Function(tuple(forward), tuple(results), outs, grads, (), (), marked_at=marked_at, number_at=number_at)
    args, hidden = arguments(step), []
    if swarm.focused(["func_grad", "vmap"]) or swarm.wants("setup_context"):
        styles.append("setup_context")
        passed_on = {name for result in results for name in pool.aliases(result) if name in args}
        hidden = [name for name in made if name not in results or passed_on]
        hidden += passed_on
    step = replace(_with_backward(builder, step, hidden), styles=tuple(sorted(styles)))
    if step.saved and swarm.wants("stash"):
        step = replace(step, stash=True)
    step.close(builder.tracer)
    builder.consume([*args, *defined([step])], [choices.one_of(outs)] if "unmaterialized" in styles else outs)
    return [step]


def _with_backward(builder: Builder, step: Function, unsaved: Sequence[str]) -> Function:
    choices, pool, grads = builder.choices, builder.pool, step.grads
    with builder.tracer.backward_body(grads, step.results), pool.hiding(unsaved), builder.starting_from(grads):
        builder.consume([], grads)
        backward = _effects(builder, grads) if choices.chance(60) else []
        backward += builder.call("branch", grads) + builder.body(50, at_least=0)
        gradients = _gradients(builder, arguments(step), backward)
    return replace(step, backward=tuple(backward), gradients=gradients)


def _effects(builder: Builder, grads: Sequence[str]) -> list[Step]:
    """Each kind is kept alive by other code in the compiler, and costs little to compile, so generate several."""
    ops = [op for op in FAMILIES["effect"] if op.kind != "pure" and builder.choices.chance(50)]
    return [step for op in ops if builder.can_use(op) for step in builder.apply(op, grads)]


def _gradients(builder: Builder, args: Sequence[str], backward: list[Step]) -> tuple[tuple[str, str], ...]:
    """Appends to `backward` the steps that give each argument a gradient of its shape."""
    choices, pool, pairs = builder.choices, builder.pool, []
    for arg in args:
        if not pool.requires_grad(arg) or (pairs and choices.chance(20)):
            continue
        flowing = builder.candidates()
        fitting = [name for name in flowing if pool.shape(name) == pool.shape(arg)]
        if fitting:
            gradient = pool.pick(fitting)
            # A backward that is the true derivative would hide the compiler's ignoring it.
            steps = [] if choices.chance(15) else builder.scaled(gradient)
        elif arg in pool.hidden:
            continue
        else:
            gradient = pool.pick(flowing)
            steps = builder.attempt("sum_all", [gradient])
            steps += builder.attempt("mul", [*defined(steps), arg])
        backward += steps
        gradient = [gradient, *defined(steps)][-1]
        if pool.shape(gradient) == pool.shape(arg):
            pairs.append((arg, gradient))
    return tuple(pairs)


def _with_gradient(body: Body, step: Function, gradient: str) -> Function:
    """The operand gets this gradient, or if their shapes differ its sum."""
    if body.shapes[gradient] != body.shapes[body.operand]:
        total = body.name_like(None)
        spread, out = body.call("mul", body.operand, total)
        step, gradient = replace(step, backward=(*step.backward, Call("sum_all", (gradient,), total), spread)), out
    return replace(step, gradients=((body.operand, gradient),))


def _as_forward(body: Body, saving: bool = False) -> Function:
    out, grad = body.name_like(body.result), body.name_like(body.result, "g")
    backward, gradient = body.call("mul", grad, body.result) if saving else body.call("scale", grad, value=3)
    return _with_gradient(body, Function(body.steps, (body.result,), (out,), (grad,), (backward,), ()), gradient)


def _as_backward(body: Body) -> Function | None:
    """The steps work on the cotangent, in the place of their operand."""
    forward, result = body.call("shift", body.operand, value=1)
    out, grad = body.name_like(result), body.name_like(result, "g")
    steps = rename(Program(1, (), body.steps, (body.result,)), {body.operand: grad})
    scaling, gradient = body.call("scale", steps.outputs[0], value=-2)
    step = Function((forward,), (result,), (out,), (grad,), (*steps.steps, scaling), ())
    return _with_gradient(body, step, gradient) if body.steps else None


def _marked_first(step: Function) -> Function:
    return replace(step, results=step.results[::-1], outs=step.outs[::-1], grads=step.grads[::-1], marked_at=0)


# The styles that come last unless they are moved to the front.
_POSITIONS: dict[Style, Callable[[Function], Function]] = {
    "non_differentiable": _marked_first,
    "non_tensor_output": lambda step: replace(step, number_at=0),
}


def _with_style(style: Style, second_result: bool = False) -> Callable[[Program], Iterator[Program]]:
    def departures(program: Program) -> Iterator[Program]:
        for step in functions(program):
            styled, outputs = replace(step, styles=tuple(sorted({*step.styles, style}))), program.outputs
            if second_result and len(step.results) == 1:
                names = fresh_names(program)
                result, out, grad = next(names), next(names), "g" + next(names)[1:]
                forward = (*step.forward, Call("neg", step.results, result))
                results, outs, grads = (*step.results, result), (*step.outs, out), (*step.grads, grad)
                styled = replace(styled, forward=forward, results=results, outs=outs, grads=grads)
                # An unmaterialized cotangent is None only if its output is not used.
                outputs = outputs if style == "unmaterialized" else (*outputs, out)
            yield replace(swap(program, step, styled), outputs=outputs)
            if style in _POSITIONS:
                yield replace(swap(program, step, _POSITIONS[style](styled)), outputs=outputs)

    return departures


def _with_stash(program: Program) -> list[Program]:
    return [swap(program, step, replace(step, stash=bool(step.saved))) for step in functions(program)]


def _style(name: Style, doc: str, percent: int, second_result: bool = False) -> Construct:
    departures, each = _with_style(name, second_result), 1 + (name in _POSITIONS)
    return Construct(
        name, doc, variant_of="function", percent=percent, departures=departures, departures_per_value=each
    )


CONSTRUCTS = [
    Region(
        "function",
        "With a generated forward and backward",
        properties=["common"],
        phrase="a custom autograd.Function",
        weight=44,
        generate=_generate,
        forms=[_as_forward, lambda body: _as_forward(body, saving=True), _as_backward],
        rules=_rules,
    ),
    _style("setup_context", "With that method", 20),
    Construct(
        "stash", "It keeps tensors as attributes of `ctx`", variant_of="function", percent=15, departures=_with_stash
    ),
    _style("non_differentiable", "It marks any one result so", 8, second_result=True),
    _style("needs_input_grad", "Its backward reads that", 15),
    _style("unmaterialized", "`set_materialize_grads(False)`", 12, second_result=True),
    _style("non_tensor_output", "It also returns a number, in any position", 8),
]
