"""Ways to make one Program from another. The result may be invalid: `trace` says."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from .program import (
    Action,
    Block,
    Call,
    Checkpoint,
    Flag,
    Function,
    Input,
    Program,
    Role,
    Shape,
    Step,
    bodies,
    caller_block,
    checkpoint_results,
    defined,
    model_steps,
    reads,
    walk,
)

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
            if (changed := change(step)) is not None:
                result += changed
            elif isinstance(step, Checkpoint | Block):
                result.append(replace(step, steps=within(step.steps)))
            elif isinstance(step, Function):
                result.append(replace(step, forward=within(step.forward), backward=within(step.backward)))
            else:
                result.append(step)
        return tuple(result)

    return replace(program, steps=within(program.steps))


def swap(program: Program, old: Step, *new: Step) -> Program:
    return rewrite(program, lambda step: new if step is old else None)


def rename(program: Program, names: Mapping[str, str]) -> Program:
    def each(old: Iterable[str]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in old)

    def renamed(step: Step) -> Step:
        match step:
            case Call():
                return replace(step, args=each(step.args), out=step.out and names.get(step.out, step.out))
            case Checkpoint() | Block():
                return replace(step, steps=tuple(map(renamed, step.steps)))
            case Function():
                gradients = {names.get(arg, arg): names.get(value, value) for arg, value in step.gradients}
                return replace(
                    step,
                    forward=tuple(map(renamed, step.forward)),
                    results=each(step.results),
                    outs=each(step.outs),
                    grads=each(step.grads),
                    backward=tuple(map(renamed, step.backward)),
                    gradients=tuple(gradients.items()),
                )

    overwritten = program.schedule.overwritten
    schedule = replace(
        program.schedule, unused=each(program.schedule.unused), overwritten=overwritten and each([overwritten])[0]
    )
    return replace(program, steps=tuple(map(renamed, program.steps)), outputs=each(program.outputs), schedule=schedule)


def unused_name(program: Program) -> str:
    taken = [*defined(program.steps), *reads(program.steps), *(spec.name for spec in program.inputs)]
    return f"t{1 + max(int(name.lstrip('xwcsbuftg')) for name in taken)}"


def add_input(program: Program, name: str, shape: Shape, role: Role) -> Program:
    seed = 1 + max(spec.seed for spec in program.inputs)
    return replace(program, inputs=(*program.inputs, Input(name, shape, role, seed=seed)))


def with_actions(program: Program, actions: Iterable[Action]) -> Program:
    return replace(program, schedule=replace(program.schedule, actions=tuple(sorted(set(actions)))))


def with_flags(program: Program, flags: Iterable[Flag]) -> Program:
    return replace(program, settings=replace(program.settings, flags=tuple(sorted(set(flags)))))


def _is_idle(program: Program, step: Step) -> bool:
    if isinstance(step, Checkpoint):
        return not checkpoint_results(program, step)
    return isinstance(step, Block) and not step.steps


def tidy(program: Program) -> Program:
    """Drop what is unused or empty, put the caller's steps in their places, and number names and log tags in order."""
    while idle := next((step for step, _ in walk(program.steps) if _is_idle(program, step)), None):
        program = swap(program, idle, *(step for body in bodies(idle).values() for step in body))
    before, after = caller_block(program, "before"), caller_block(program, "after")
    used = {*reads(program.steps), *program.outputs}
    schedule = replace(
        program.schedule,
        unused=tuple(name for name in dict.fromkeys(program.outputs) if name in program.schedule.unused),
        overwritten=program.schedule.overwritten if program.schedule.overwritten in used else None,
    )
    program = replace(program, steps=(*before, *model_steps(program), *after), schedule=schedule)
    inputs = [spec for spec in program.inputs if spec.name in used]
    counters: dict[str, itertools.count[int]] = defaultdict(lambda: itertools.count(1))

    def numbered(prefix: str) -> str:
        return f"{prefix}{next(counters[prefix])}"

    names = {spec.name: numbered(_PREFIXES[spec.role]) for spec in inputs}

    def number(steps: Iterable[Step]) -> None:
        for step in steps:
            if isinstance(step, Checkpoint | Block):
                number(step.steps)
            elif isinstance(step, Function):
                number(step.forward)
                names.update({name: numbered("g") for name in step.grads})
                number(step.backward)
                names.update({name: numbered("t") for name in step.outs})
            elif step.out:
                names[step.out] = numbered("t")

    def retag(step: Step) -> list[Step] | None:
        is_log = isinstance(step, Call) and "tag" in step.options
        return [replace(step, options={"tag": next(counters["tag"])})] if is_log else None

    number(program.steps)
    # A name that nothing defines must not be taken for one of the new names.
    names.update({name: "t0" for name in used if name not in names})
    renamed_inputs = tuple(replace(spec, name=names[spec.name]) for spec in inputs)
    return replace(rewrite(rename(program, names), retag), inputs=renamed_inputs)
