"""Ways to make one Program from another. The result may be invalid: `trace` says."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from .program import DType, Input, Program, Role, caller_block, model_steps
from .steps import Call, Shape, Step, Wrapper, defined, reads, walk
from .text import numbering

_PREFIXES: dict[Role, str] = {
    "input": "x",
    "activation": "x",
    "parameter": "w",
    "constant": "c",
    "buffer": "buf",
    "scalar": "s",
}


def rewrite(program: Program, change: Callable[[Step], Sequence[Step] | None]) -> Program:
    """Put `change(step)` in the place of each step, at any depth. None keeps the step and looks inside it."""

    def within(steps: Iterable[Step]) -> tuple[Step, ...]:
        result: list[Step] = []
        for step in steps:
            changed = change(step)
            result += [step.with_bodies(within)] if changed is None else changed
        return tuple(result)

    return replace(program, steps=within(program.steps))


def swap(program: Program, old: Step, *new: Step) -> Program:
    return rewrite(program, lambda step: new if step is old else None)


def rename(program: Program, names: Mapping[str, str]) -> Program:
    def new(name: str) -> str:
        return names.get(name, name)

    def renamed(steps: Iterable[Step]) -> tuple[Step, ...]:
        return tuple(step.renamed(new).with_bodies(renamed) for step in steps)

    schedule, marked = program.schedule, program.settings.marked
    program = with_schedule(
        with_settings(program, marked=new(marked)) if marked else program,
        unused=tuple(map(new, schedule.unused)),
        overwritten=schedule.overwritten and new(schedule.overwritten),
        varied=schedule.varied and new(schedule.varied),
    )
    return replace(program, steps=renamed(program.steps), outputs=tuple(map(new, program.outputs)))


def inlined(program: Program, region: Step) -> list[Program]:
    """The program with plain steps in the place of a region, in each way that the region offers."""
    return [
        rename(swap(program, region, *steps), dict(zip(region.returns(), results, strict=True)))
        for steps, results in region.inlinings()
    ]


def unused_name(program: Program) -> str:
    taken = [*defined(program.steps), *reads(program.steps), *(spec.name for spec in program.inputs)]
    return f"t{1 + max(int(name.lstrip('xwcsbuftg')) for name in taken)}"


def add_input(program: Program, name: str, shape: Shape, role: Role, dtype: DType | None = None) -> Program:
    seed = 1 + max(spec.seed for spec in program.inputs)
    spec = Input(name, shape, role, seed=seed, dtype=None if dtype == program.dtype else dtype)
    return replace(program, inputs=(*program.inputs, spec))


def with_input(program: Program, spec: Input) -> Program:
    """In the place of the input of that name."""
    return replace(program, inputs=tuple(spec if old.name == spec.name else old for old in program.inputs))


def with_shape(program: Program, shape: Shape) -> Program:
    """Every input of the first one's shape has this instead."""
    old = program.inputs[0].shape
    return replace(program, inputs=tuple(replace(x, shape=shape) if x.shape == old else x for x in program.inputs))


def with_schedule(program: Program, **fields: object) -> Program:
    return replace(program, schedule=replace(program.schedule, **fields))


def with_settings(program: Program, **fields: object) -> Program:
    return replace(program, settings=replace(program.settings, **fields))


def with_usual_variation(program: Program) -> Program:
    return with_schedule(program, varied=None, varied_dim=0, varied_by=1)


def with_actions(program: Program, actions: Iterable[str]) -> Program:
    return with_schedule(program, actions=tuple(sorted(set(actions))))


def with_flags(program: Program, flags: Iterable[str]) -> Program:
    return with_settings(program, flags=tuple(sorted(set(flags))))


def _idle_region(program: Program) -> Wrapper | None:
    return next((step for step, _ in walk(program.steps) if isinstance(step, Wrapper) and step.is_idle(program)), None)


def tidy(program: Program) -> Program:
    """Drop what is unused or empty, put the caller's steps in their places, and number names and log tags in order."""
    while idle := _idle_region(program):
        program = swap(program, idle, *idle.steps)
    before, after = caller_block(program, "before"), caller_block(program, "after")
    used = {*reads(program.steps), *program.outputs}
    schedule = replace(
        program.schedule,
        unused=tuple(name for name in dict.fromkeys(program.outputs) if name in program.schedule.unused),
        overwritten=program.schedule.overwritten if program.schedule.overwritten in used else None,
    )
    program = replace(program, steps=(*before, *model_steps(program), *after), schedule=schedule)
    inputs = [spec for spec in program.inputs if spec.name in used]
    if program.schedule.varied not in [spec.name for spec in inputs]:
        program = with_usual_variation(program)
    if program.settings.marked not in (None, *(spec.name for spec in inputs)):
        program = with_settings(program, marked=None)
    numbered, tags = numbering(), itertools.count(1)
    names = {spec.name: numbered(_PREFIXES[spec.role]) for spec in inputs}

    def number(steps: Iterable[Step]) -> None:
        for step in steps:
            for body, within in step.bodies().items():
                names.update({name: numbered("g" if body == "backward" else "t") for name in step.parameters(body)})
                number(within)
            names.update({name: numbered("t") for name in step.returns()})

    def retag(step: Step) -> list[Step] | None:
        if isinstance(step, Call) and "tag" in step.options:
            return [replace(step, options={"tag": next(tags)})]
        return None

    number(program.steps)
    # A name that nothing defines must not be taken for one of the new names.
    names.update({name: "t0" for name in used if name not in names})
    renamed_inputs = tuple(
        replace(spec, name=names[spec.name], dtype=None if spec.dtype == program.dtype else spec.dtype)
        for spec in inputs
    )
    return replace(rewrite(rename(program, names), retag), inputs=renamed_inputs)
