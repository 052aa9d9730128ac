"""Draws a custom autograd.Function: its forward, its style, and a backward of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..ir.program import Function, Step, Style, arguments, defined, saved_for_backward
from ..ops import FAMILIES, OPS

if TYPE_CHECKING:
    from .builder import Builder

STYLES: dict[Style, int] = {"needs_input_grad": 15, "unmaterialized": 12, "non_tensor_output": 8}


def draw_function(builder: Builder) -> list[Step]:
    choices, swarm, pool = builder.choices, builder.swarm, builder.pool
    swarm.use("function")
    builder.budget -= 1
    start = pool.pick(builder.candidates())
    with builder.tracer.region("forward"):
        forward = builder.body(55, at_least=0 if choices.chance(15) else 1)
        styles: list[Style] = [style for style, percent in STYLES.items() if swarm.wants(style, percent)]
        made = [name for name in defined(forward) if name in builder.tracer.visible]
        results = (made or [start])[-1:]
        others = made if choices.chance(15) else made[:-1]
        if swarm.wants("non_differentiable", 8):
            styles.append("non_differentiable")
            forward += builder.scaled(results[0])
            results += defined(forward[-1:])
        elif (choices.chance(35) or "unmaterialized" in styles) and others:
            results.append(choices.one_of(others))
    outs = tuple(f"t{pool.serial()}" for _ in results)
    grads = tuple(f"g{pool.serial()}" for _ in results)
    step = Function(tuple(forward), tuple(results), outs, grads, (), ())
    args, hidden = arguments(step), []
    if swarm.focused(["func_grad", "vmap"]) or swarm.wants("setup_context", 20):
        styles.append("setup_context")
        passed_on = {name for result in results for name in pool.aliases(result) if name in args}
        hidden = [name for name in made if name not in results or passed_on]
        hidden += passed_on
    step = replace(_with_backward(builder, step, hidden), styles=tuple(sorted(styles)))
    if saved_for_backward(step) and swarm.wants("stash", 15):
        step = replace(step, stash=True)
    builder.tracer.close_function(step)
    builder.consume([*args, *defined([step])], outs[:1] if "unmaterialized" in styles else outs)
    return [step]


def _with_backward(builder: Builder, step: Function, unsaved: Sequence[str]) -> Function:
    choices, pool, grads = builder.choices, builder.pool, step.grads
    outer, builder.flowing = builder.flowing, list(grads)
    with builder.tracer.backward_body(grads, step.results), pool.hiding(unsaved):
        builder.consume([], grads)
        backward = _effects(builder, grads) if choices.chance(60) else []
        backward += builder.call("branch", grads) + builder.body(50, at_least=0)
        gradients = _gradients(builder, arguments(step), backward)
    builder.flowing = outer
    return replace(step, backward=tuple(backward), gradients=gradients)


def _effects(builder: Builder, grads: Sequence[str]) -> list[Step]:
    """Each kind is kept alive by other code in the compiler, and costs little to compile, so draw several."""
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
            steps = builder.attempt(lambda: builder.emit(OPS["sum_all"], [gradient], {}))  # noqa: B023
            steps += builder.attempt(lambda: builder.emit(OPS["mul"], [*defined(steps), arg], {}))  # noqa: B023
        backward += steps
        gradient = [gradient, *defined(steps)][-1]
        if pool.shape(gradient) == pool.shape(arg):
            pairs.append((arg, gradient))
    return tuple(pairs)
