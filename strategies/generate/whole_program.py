"""Generates a whole program: its settings, what the caller does, and the model in between."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

import torch
from hypothesis import reject
from hypothesis import strategies as st

from ..constructs.construct import Setting
from ..constructs.declared.dtypes import DTYPES
from ..constructs.registry import CONSTRUCTS, features, having
from ..ir.edits import rewrite, tidy, with_actions
from ..ir.facts import InvalidProgram
from ..ir.program import CotangentLayout, DType, Input, Program, Role, Schedule
from ..ir.steps import Block, Step
from ..ops import FAMILIES, OPINFO, OPS
from ..tracing.tracer import Tracer
from ..tracing.validate import is_valid, trace
from .builder import WEIGHTS, Builder
from .choices import Choices
from .operands import Pool
from .swarm import Selection, Swarm

COTANGENTS: dict[CotangentLayout, int] = {"contiguous": 6, "transposed": 2, "expanded": 2}
FIRST_ROLES: dict[Role, int] = {"input": 2, "activation": 1}
_MAX_SLOW_STEPS = 12


@st.composite
def generate_program(
    draw: st.DrawFn, max_steps: int, selection: Selection, percent_more: int = 86, percent_rated: int = 100
) -> Program:
    """The chances that a model goes on after each step, and that rare constructs come into focus by their rates."""
    choices = Choices(draw)
    data_seed = 100 * choices.integer(0, 999)
    swarm = choices.grouped(lambda: Swarm(choices, selection, percent_rated))
    dtype = _dtype(choices, swarm)
    integers = choices.chance(20) and DTYPES[dtype].exact_below > 0 and not any(map(_is_inexact, swarm.focus))
    schedule = Schedule(choices.weighted(COTANGENTS))
    if swarm.focused(having("slow", "symbolic")):
        max_steps = min(max_steps, _MAX_SLOW_STEPS)
    builder = Builder(Pool(choices, swarm, Tracer(integers, dtype), data_seed), max_steps, percent_more)
    try:
        with torch.enable_grad():
            steps = _model_and_caller(builder)
        program = Program(1, tuple(builder.pool.inputs), steps, tuple(builder.outputs), dtype, integers, schedule)
        if any(builder.pool.requires_grad(name) and not builder.tracer.roots([name]) for name in builder.outputs):
            program = with_actions(program, ["loss"])
        program = tidy(program)
        # Generation looks at tensors, which can change what autograd accepts, so replay once untouched.
        trace(program)
    except InvalidProgram:
        reject()
    return _with_actions_and_settings(program, choices, swarm)


def _dtype(choices: Choices, swarm: Swarm) -> DType:
    chosen: DType = choices.weighted({name: each.share for name, each in DTYPES.items()})
    focused: list[DType] = [name for name in DTYPES if name in swarm.focus]
    dtype = choices.one_of(focused) if focused else chosen
    return dtype if dtype != "float64" and swarm.wants(dtype, 100) else "float64"


def _is_inexact(name: str) -> bool:
    ops = [OPS[name.removeprefix("op:")]] if name.startswith("op:") else FAMILIES.get(name)
    return "inexact" in CONSTRUCTS[name].properties or (ops is not None and not any(op.exact for op in ops))


def _model_and_caller(builder: Builder) -> tuple[Step, ...]:
    focused = builder.swarm.declarations

    def each(hooks: Iterable[Callable[[Builder], None] | None]) -> None:
        for hook in filter(None, hooks):
            hook(builder)

    first = Input("x0", role=builder.choices.weighted(FIRST_ROLES), shape=builder.pool.new_shape())
    for change in filter(None, (construct.first_input for construct in focused)):
        first = change(builder, first)
    builder.pool.new_input(first.shape, first.role)
    # The caller's own steps come first, because the model may write the memory that they view.
    each(construct.before_body for construct in sorted(focused, key=lambda each: each.variant_of is not None))
    kinds_of_step = [CONSTRUCTS[name] for name in builder.swarm.focused(CONSTRUCTS)]
    kinds_of_step = [construct for construct in kinds_of_step if construct.name in WEIGHTS or construct.variant_of]
    if not builder.has_body:
        each(construct.opening_body for construct in focused)
        builder.steps += builder.body(builder.percent_more, at_least=0 if kinds_of_step else 1)
        for _ in builder.swarm.scheduled_ops:
            builder.steps += builder.next_due()
    # What is still due of the tables comes last, so that regions get the chance to hold it.
    for construct in kinds_of_step:
        is_due = construct.name == OPINFO and builder.due_entries
        if not (construct.before_body or is_due or builder.holds(construct.name)):
            builder.choices.grouped(functools.partial(builder.ensure, construct.name))
    for _ in range(len(builder.due_entries) if builder.swarm.allows(OPINFO) else 0):
        builder.steps += builder.step(OPINFO)
    each(construct.after_body for construct in focused)
    builder.choose_outputs()
    each(construct.after_outputs for construct in focused)
    idle = builder.tracer.flow.idle_hooks(builder.roots)
    whole = Program(
        1, (), (Block("before", tuple(builder.before)), *builder.steps, Block("after", tuple(builder.after))), ()
    )
    return rewrite(whole, lambda step: [] if any(step is hook for hook in idle) else None).steps


def _with_actions_and_settings(program: Program, choices: Choices, swarm: Swarm) -> Program:
    """Each that is wanted, and that the model turned out to allow."""
    for construct in CONSTRUCTS.values():
        if construct.add is None:
            continue
        wanted = construct.name in swarm.focus
        if isinstance(construct, Setting) and construct.percent:
            implied = features(program, trace(program)).intersection(construct.implied_by)
            wanted = swarm.wants(construct.name, 100 if implied else None)
        if wanted:
            program = next(filter(is_valid, construct.add(program, trace(program), choices)), program)
    return program
