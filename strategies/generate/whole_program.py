"""Draws a whole program: its settings, what the caller does, and the model in between."""

from __future__ import annotations

from collections.abc import Iterable
from typing import get_args

import torch
from hypothesis import reject
from hypothesis import strategies as st
from msgspec.structs import replace

from ..constructs.features import PARENTS, SYMBOLIC, features
from ..ir.edits import rewrite, tidy, with_actions, with_flags
from ..ir.facts import InvalidProgram
from ..ir.program import (
    AUTOTUNE_CHOICES,
    Action,
    Block,
    DType,
    Flag,
    Layout,
    Program,
    Role,
    Schedule,
    Settings,
    Step,
    defined,
    reads,
)
from ..ops import FAMILIES, OPS
from ..ops.op import resized
from ..tracing.validate import is_valid, trace
from .builder import WEIGHTS, Builder
from .choices import Choices
from .operands import LARGE_SHAPES
from .swarm import KERNEL_SETTINGS, NARROW_FLOATS, Selection, Swarm

DTYPES: dict[DType, int] = {"float64": 9, "float32": 8, "bfloat16": 2, "float16": 1}
COTANGENTS: dict[Layout, int] = {"contiguous": 6, "transposed": 2, "expanded": 2}
FIRST_ROLES: dict[Role, int] = {"input": 2, "activation": 1}
_PERCENT_MORE = 86
# With these a step takes several times as long to compile.
_COSTLY = (*SYMBOLIC, "eager_forward", "traced_forward")
_MAX_COSTLY_STEPS = 12
# Small integers would leave these out, or tell nothing about them.
_INEXACT = {"autocast", "random", "cast", "large", *(f"op:{op.name}" for op in OPS.values() if not op.exact)}
_INEXACT |= {name for name, family in FAMILIES.items() if not any(op.exact for op in family)}


@st.composite
def draw_program(draw: st.DrawFn, max_steps: int, selection: Selection) -> Program:
    choices = Choices(draw)
    swarm = Swarm(choices, selection)
    dtype: DType = choices.weighted(DTYPES)
    dtype = dtype if swarm.allows(dtype) else "float64"
    for favoured in DTYPES:
        dtype = favoured if favoured in swarm.focus else dtype
    if dtype != "float64":
        swarm.use(dtype)
    integers = choices.chance(20) and dtype in ("float64", "float32") and not swarm.focused(_INEXACT)
    schedule = Schedule(choices.weighted(COTANGENTS))
    builder = Builder(
        choices, swarm, min(max_steps, _MAX_COSTLY_STEPS) if swarm.focused(_COSTLY) else max_steps, integers
    )
    try:
        with torch.enable_grad():
            steps, outputs = _model_and_caller(builder)
        settings = Settings(dynamic="dynamic" in swarm.focus)
        program = Program(
            1, tuple(builder.pool.inputs), tuple(steps), tuple(outputs), dtype, integers, schedule, settings
        )
        if any(builder.pool.requires_grad(name) and not builder.tracer.roots([name]) for name in outputs):
            program = with_actions(program, ["loss"])
        program = tidy(program)
        # Drawing looks at tensors, which can change what autograd accepts, so replay once untouched.
        trace(program)
    except InvalidProgram:
        reject()
    return _with_kernel_settings(_scheduled(program, choices, swarm), choices, swarm)


def _with_kernel_settings(program: Program, choices: Choices, swarm: Swarm) -> Program:
    narrow = not features(program, trace(program)).isdisjoint(NARROW_FLOATS)
    if swarm.wants("build_kernels", 100 if narrow else KERNEL_SETTINGS["build_kernels"]):
        program = with_flags(program, [*program.settings.flags, "build_kernels"])
    if swarm.wants("autotune_choice", KERNEL_SETTINGS["autotune_choice"]):
        choice = choices.integer(1, AUTOTUNE_CHOICES)
        program = replace(program, settings=replace(program.settings, autotune_choice=choice))
    return program


def _model_and_caller(builder: Builder) -> tuple[list[Step], list[str]]:
    choices, swarm, pool = builder.choices, builder.swarm, builder.pool
    role = "activation" if "input_write" in swarm.focus else choices.weighted(FIRST_ROLES)
    shape = pool.new_shape(min_rank=int("aliased_inputs" in swarm.focus))
    first = pool.new_input(choices.one_of(LARGE_SHAPES) if "large" in swarm.focus else shape, role)
    before = _aliases(builder, first) if "aliased_inputs" in swarm.focus else []
    steps = builder.write() if "input_write" in swarm.focus else []
    if "empty" in swarm.focus:
        shape = pool.shape(first) or (2,)
        pool.unread.append(pool.new_input(resized(shape, choices.integer(0, len(shape) - 1), 0)))
        steps += builder.call("pointwise", pool.unread[-1:])
    if "recompute" in swarm.focus:
        steps += builder.checkpoint(_PERCENT_MORE)
    else:
        steps += builder.body(_PERCENT_MORE, at_least=int(not swarm.focused([*WEIGHTS, *PARENTS])))
        for _ in swarm.rota:
            steps += builder.next_due()
    for feature in swarm.focused([*WEIGHTS, *PARENTS]):
        steps += builder.insist(feature, [*before, *steps]) if feature not in ("recompute", "input_write") else []
    if "unused_output" in swarm.focus and choices.chance(50):
        # A second head, whose input only that output reaches.
        steps += builder.call("pointwise", [pool.new_input(pool.new_shape(), "input")])
    outputs = builder.outputs(steps)
    after = _writes_after(builder, outputs) if "caller_write" in swarm.focus else []
    if "caller_hook" in swarm.focus:
        _add_hooks(builder, before, after, outputs)
    idle = builder.tracer.flow.idle_hooks(builder.tracer.roots([*outputs, *builder.tracer.rewritten_inputs()]))
    whole = Program(1, (), (Block("before", tuple(before)), *steps, Block("after", tuple(after))), ())
    return list(rewrite(whole, lambda step: [] if any(step is hook for hook in idle) else None).steps), outputs


def _aliases(builder: Builder, base: str) -> list[Step]:
    steps: list[Step] = []
    with builder.tracer.region("before"):
        for _ in range(builder.choices.one_of([1, 1, 2])):
            steps += builder.call("view", [base]) or builder.call("view", [base])
    builder.pool.callers += defined(steps)
    builder.pool.unread = [base, *defined(steps)]
    return steps


def _writes_after(builder: Builder, outputs: list[str]) -> list[Step]:
    theirs = [*builder.pool.callers, *outputs]
    visible = builder.tracer.visible
    with builder.tracer.region("after"), builder.pool.hiding([name for name in visible if name not in theirs]):
        attempts = (builder.call("write", [name for name in visible if name in theirs]) for _ in range(3))
        return next(filter(None, attempts), [])


def _add_hooks(builder: Builder, before: list[Step], after: list[Step], outputs: list[str]) -> None:
    """On the caller's own tensors, or on a value of the model, which then has to return it."""
    visible, callers = builder.tracer.visible, builder.pool.callers
    for _ in range(builder.choices.integer(2, 4)):
        if builder.choices.chance(50) or "inner_backward" in builder.swarm.focus:
            with builder.tracer.region("before"):
                before += builder.call("hook", [name for name in visible if name in callers])
        else:
            with builder.tracer.region("after"):
                hooks = builder.call("hook", [name for name in visible if name not in callers])
            after += hooks
            outputs += [name for name in reads(hooks) if name not in outputs]
        builder.pool.unread = []


def _scheduled(program: Program, choices: Choices, swarm: Swarm) -> Program:
    """With each of the favoured actions and settings that the model turned out to allow."""

    def first_valid(candidates: Iterable[Program]) -> Program:
        return next(filter(is_valid, candidates), program)

    def shuffled(names: list[str]) -> list[str]:
        start = choices.integer(0, max(len(names) - 1, 0))
        return [*names[start:], *names[:start]]

    if "unused_output" in swarm.focus:
        program = first_valid(
            tidy(replace(program, outputs=outputs, schedule=replace(program.schedule, unused=(name,))))
            for among in (program.outputs[-1:] * choices.chance(50), defined(program.steps))
            for name in shuffled([x for x in among if trace(program).values[x].has_history])
            for outputs in [program.outputs if name in program.outputs else (*program.outputs, name)]
        )
    if "overwrite" in swarm.focus:
        names = shuffled([spec.name for spec in program.inputs])
        program = first_valid(replace(program, schedule=replace(program.schedule, overwritten=x)) for x in names)
    for action in (action for action in get_args(Action) if action in swarm.focus):
        program = first_valid([with_actions(program, [*program.schedule.actions, action])])
    for flag in (flag for flag in get_args(Flag) if flag in swarm.focus):
        program = first_valid([with_flags(program, [*program.settings.flags, flag])])
    return program
