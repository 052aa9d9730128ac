"""Puts a sample of PyTorch's tables into the program being generated, and feeds it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..constructs.declared.opinfo import TableCall
from ..ir.facts import InvalidProgram
from ..ir.program import SMALL, Role
from ..ir.steps import Step, defined
from ..ops import OPINFO
from ..tables.adapting import Adapted, Manner, Operand, adapted
from ..tables.catalog import catalog
from ..tables.vetting import vet
from .operands import constructs_in

if TYPE_CHECKING:
    from .builder import Builder

_SAMPLES_TRIED = 4
_ROLES: list[Role] = ["input", "parameter", "activation"]
# By the kind of an entry.
_VARIANTS = {"complex": "complex", "module": "moduleinfo", "attention": "attention_pattern"}


def table_call(builder: Builder) -> list[Step]:
    """Of the entry that is due, or else of any."""
    choices, swarm, tracer = builder.choices, builder.swarm, builder.tracer
    entries = catalog(swarm.tables_of)
    kinds = [kind for kind, name in _VARIANTS.items() if name in swarm.focus]
    if builder.due_entries:
        # Without gradients only its forward would run, so it stays due.
        key, _, place = (builder.due_entries.pop(0) if tracer.grad_enabled else builder.due_entries[0]).partition("#")
    elif swarm.scheduled_entries and not kinds:
        return []
    else:
        keys = [key for key, each in entries.items() if each.has_samples and (each.kind in kinds or not kinds)]
        key, place = choices.one_of(keys), ""
    entry = entries[key]
    if swarm.for_gpu and not entry.on_cuda:
        return []
    if not (samples := entry.samples) or tracer.integers or not swarm.allows(_VARIANTS.get(entry.kind, OPINFO)):
        return []
    for _ in range(_SAMPLES_TRIED):
        sample = samples[int(place)] if place else choices.one_of(samples)
        unused = choices.integer(0, 2) if choices.chance(30) else None
        manner = Manner(tracer.dtype, choices.chance(15), choices.chance(30), unused)
        try:
            call = adapted(entry, sample, manner)
        except InvalidProgram:
            continue
        large = (name for each in call.operands for name in constructs_in(each.shape))
        if all(map(swarm.allows, [*TableCall(call.invocation, (), ()).constructs(()), *large])):
            return list(_placed(builder, call))
    return []


def _placed(builder: Builder, call: Adapted) -> Iterator[Step]:
    pool, invocation = builder.pool, call.invocation
    args: list[str] = []
    for position, each in enumerate(call.operands):
        is_free = not (each.values or invocation.pattern)
        is_fed = is_free and (position == 0 or (position < 3 and builder.choices.chance(40)))
        steps, name = _fed(builder, each, args) if is_fed else ([], _new_input(builder, call, position))
        yield from steps
        args.append(name)
    step = TableCall(invocation, tuple(args), tuple(f"t{pool.serial()}" for _ in invocation.results))
    try:
        numbers = [builder.tracer.values[name].tensor.numpy(force=True).copy() for name in args]
        vet(invocation, numbers, must_be_smooth=not all(each.values for each in call.operands))
        step.replay(builder.tracer)
    except InvalidProgram:
        # Computed operands may tie, or leave its domain.
        step = replace(step, args=tuple(_new_input(builder, call, position) for position in range(len(args))))
        try:
            step.replay(builder.tracer)
        except InvalidProgram:
            return
    for name in step.constructs(()):
        builder.swarm.use(name)
    builder.budget -= 1
    builder.consume(step.args, step.outs)
    yield step
    for out in step.outs:
        if builder.tracer.grad_enabled and not pool.requires_grad(out) and math.prod(pool.shape(out)) <= SMALL:
            # So that the backward pass needs it.
            yield from builder.attempt("mul", [out, pool.new_input(pool.shape(out)[-1:], "input")])


def _new_input(builder: Builder, call: Adapted, position: int) -> str:
    shape, values = call.operands[position]
    is_constant = position in call.invocation.constants or "backward" in builder.tracer.inside
    role = "constant" if is_constant else builder.choices.one_of(_ROLES)
    # Another layout puts a copy into the graph, and Inductor's pattern then no longer matches.
    return builder.pool.new_input(shape, role, values=values, dense=bool(call.invocation.pattern))


def _fed(builder: Builder, wanted: Operand, taken: Sequence[str]) -> tuple[list[Step], str]:
    """A value that is there already, a view of a new input, or a new input that a value has been spread over."""
    pool, choices, shape = builder.pool, builder.choices, wanted.shape
    candidates = [
        name for name in builder.candidates() if name not in pool.hidden and name not in builder.tracer.pinned
    ]
    fitting = [name for name in candidates if pool.shape(name) == shape and name not in taken]
    if fitting and choices.chance(70):
        return [], pool.pick(fitting)
    role = "constant" if "backward" in builder.tracer.inside else "input"
    steps: list[Step] = []
    unread = [name for name in candidates if name in pool.unread and name not in taken]
    if unread and choices.chance(50):
        if steps := builder.attempt("mean_all", [pool.pick(unread)]):
            steps += builder.attempt("add", [pool.new_input(shape, role), *defined(steps)])
    elif views := [view for view in _views_giving(shape) if builder.swarm.allows(f"op:{view[0]}")]:
        op, whole, options = choices.one_of(views)
        steps = builder.attempt(op, [pool.new_input(whole, role)], **options)
    made = [name for name in defined(steps)[-1:] if pool.shape(name) == shape]
    return steps, made[0] if made else pool.new_input(shape, role)


def _views_giving(shape: tuple[int, ...]) -> list[tuple[str, tuple[int, ...], dict[str, int]]]:
    """An op, the shape of its operand, and its options."""
    views: list[tuple[str, tuple[int, ...], dict[str, int]]] = []
    if len(shape) < 5 and 2 * math.prod(shape) <= SMALL:
        views += [("select", (2, *shape), {"dim": 0, "at": 1}), ("select", (*shape, 2), {"dim": -1, "at": 1})]
    if shape:
        views.append(("expand", shape[1:], {"copies": shape[0]}))
    if len(shape) > 1:
        views += [("permute", shape[::-1], {})] * 2
    return views
