"""Edits that take steps out of a program and sew up what is left. The result may be invalid: `trace` says."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from .ir.edits import add_input, rename, rewrite, swap, unused_name, with_actions
from .ir.facts import Facts
from .ir.program import (
    Block,
    Call,
    Checkpoint,
    Function,
    Program,
    Role,
    Step,
    arguments,
    caller_steps,
    callers_values,
    calls,
    defined,
    reads,
    walk,
)
from .ops import OPS


def as_input(program: Program, facts: Facts, name: str) -> Program:
    """Make the caller supply a value that no step computes any more."""
    value = facts.values[name]
    role: Role = "constant" if not value.requires_grad else "activation" if value.written else "input"
    return add_input(program, name, value.shape, role)


def _carried_on(program: Program) -> set[str]:
    """The names that are read by something other than a hook or a mark."""
    return set(reads(rewrite(program, lambda step: [] if _is_attached(step) else None).steps))


def _is_attached(step: Step) -> bool:
    return isinstance(step, Call) and OPS[step.op].kind in ("hook", "mark")


def without(program: Program, facts: Facts, dropped: Sequence[Step]) -> Program:
    """What the dropped steps made becomes an input, and what only they read becomes an output."""
    rest = rewrite(program, lambda step: [] if any(step is gone for gone in dropped) else None)
    made, still_read = defined(dropped), _carried_on(rest)
    for name in made:
        if name in reads(rest.steps):
            rest = as_input(rest, facts, name)
    exposed = [name for name in dict.fromkeys(reads(dropped)) if name in visible(rest) and name not in still_read]
    outputs = [name for name in program.outputs if name not in made]
    outputs += [name for name in exposed if name not in outputs]
    written = [call.args[0] for call, _ in walk(rest.steps) if isinstance(call, Call) and OPS[call.op].kind == "write"]
    if not any(facts.values[name].requires_grad for name in outputs):
        outputs += [*visible(rest), *written][-1:]
    return replace(rest, outputs=tuple(outputs))


def visible(program: Program) -> list[str]:
    """The computed values that the model could return."""
    names: list[str] = []
    for step, inside in walk(program.steps):
        if {"forward", "backward"}.isdisjoint(inside) and isinstance(step, Call | Function):
            names += step.outs if isinstance(step, Function) else filter(None, [step.out])
    return names


def pruned(program: Program) -> Program:
    """Without the steps whose results nothing reads, and what hung on those."""
    while True:
        used = {*_carried_on(program), *program.outputs}
        theirs = {*callers_values(program), *program.outputs}
        dead: list[Step] = [call for call in caller_steps(program, "after") if not theirs.issuperset(call.args)]
        dead += [call for call in calls(program.steps) if OPS[call.op].kind == "hook" and call.args[0] not in used]
        used.update(call.args[0] for call in calls(program.steps) if OPS[call.op].kind == "mark")
        dead += [
            step
            for step, _ in walk(program.steps)
            if (isinstance(step, Call) and step.out and step.out not in used)
            or (isinstance(step, Function) and used.isdisjoint(step.outs))
        ]
        if not dead:
            return program
        for step in dead:
            program = swap(program, step)


def bypassed(program: Program, step: Call | Function) -> Iterator[Program]:
    """Readers of the step's results read one of its operands instead."""
    outs = step.outs if isinstance(step, Function) else [step.out] if step.out else []
    for arg in arguments(step) if outs else []:
        yield rename(swap(program, step), dict.fromkeys(outs, arg))


def bridged(program: Program, facts: Facts, step: Call | Function, bounded: bool = False) -> Program:
    """Plain steps in its place, which give results of the same shapes and keep every operand's gradient alive."""
    buffers = {spec.name for spec in program.inputs if not spec.is_operand}
    names = fresh_names(program)
    steps: list[Step] = []
    total = None
    for arg in (name for name in arguments(step) if name not in buffers):
        steps.append(Call("mean_all", (arg,), part := next(names)))
        if total:
            steps.append(Call("add", (total, part), part := next(names)))
        total = part
    if total and bounded:
        steps.append(Call("sin", (total,), total := next(names)))
    for out in step.outs if isinstance(step, Function) else filter(None, [step.out]):
        program = add_input(program, filler := next(names), facts.values[out].shape, "constant")
        steps.append(Call("add", (filler, total or filler), out))
    return swap(program, step, *steps)


def inlined(program: Program, step: Checkpoint | Block | Function) -> Program:
    if not isinstance(step, Function):
        return swap(program, step, *step.steps)
    return rename(swap(program, step, *step.forward), dict(zip(step.outs, step.results, strict=True)))


def fresh_names(program: Program) -> Iterator[str]:
    first = int(unused_name(program)[1:])
    return (f"t{number}" for number in range(first, first + 1000))


def copies(program: Program, names: Iterable[str]) -> tuple[list[Call], tuple[str, ...]]:
    """Steps that copy these values into new memory, and the names of the copies."""
    steps = [Call("clone", (name,), copy) for name, copy in zip(names, fresh_names(program), strict=False)]
    return steps, tuple(step.out or "" for step in steps)


def without_checkpoints(program: Program) -> Program | None:
    """The same model with nothing recomputed. None if nothing was."""
    plain = with_actions(program, set(program.schedule.actions) - {"outer_checkpoint"})
    while checkpoint := next((step for step, _ in walk(plain.steps) if isinstance(step, Checkpoint)), None):
        plain = inlined(plain, checkpoint)
    return plain if plain != program else None


def materializing(program: Program) -> Program:
    """The same model, with every Function handed zeros for a cotangent that it does not get."""
    while asking := [s for s, _ in walk(program.steps) if isinstance(s, Function) and "unmaterialized" in s.styles]:
        styles = tuple(style for style in asking[0].styles if style != "unmaterialized")
        program = swap(program, asking[0], replace(asking[0], styles=styles))
    return program
