"""Edits that remove steps from a program and reconnect what is left. The result may be invalid: `trace` says."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from .ir.edits import add_input, rename, rewrite, swap, unused_name
from .ir.facts import Facts
from .ir.program import Program, Role, caller_steps, callers_values
from .ir.steps import Call, Step, Wrapper, arguments, calls, defined, reads, walk
from .ops import OPS


def as_input(program: Program, facts: Facts, name: str, role: Role | None = None) -> Program:
    """Make the caller supply a value that no step computes any more."""
    value = facts.values[name]
    role = role or ("constant" if not value.requires_grad else "activation" if value.written else "input")
    return add_input(program, name, value.shape, role, value.dtype)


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
    exposed = [name for name in dict.fromkeys(reads(dropped)) if name in visible(rest.steps) and name not in still_read]
    outputs = [name for name in program.outputs if name not in made]
    outputs += [name for name in exposed if name not in outputs]
    written = [call.args[0] for call, _ in walk(rest.steps) if isinstance(call, Call) and OPS[call.op].kind == "write"]
    if not any(facts.values[name].requires_grad for name in outputs):
        outputs += [*visible(rest.steps), *written][-1:]
    return replace(rest, outputs=tuple(outputs))


def visible(steps: Iterable[Step]) -> list[str]:
    """The computed values that a model of these steps could return."""
    return [name for step in steps for name in (visible(step.steps) if isinstance(step, Wrapper) else step.returns())]


def pruned(program: Program) -> Program:
    """Without the steps whose results nothing reads, and what hung on those."""
    while True:
        used = {*_carried_on(program), *program.outputs}
        theirs = {*callers_values(program), *program.outputs}
        dead: list[Step] = [call for call in caller_steps(program, "after") if not theirs.issuperset(call.args)]
        dead += [call for call in calls(program.steps) if OPS[call.op].kind == "hook" and call.args[0] not in used]
        used.update(call.args[0] for call in calls(program.steps) if OPS[call.op].kind == "mark")
        dead += [step for step, _ in walk(program.steps) if step.returns() and used.isdisjoint(step.returns())]
        if not dead:
            return program
        for step in dead:
            program = swap(program, step)


def bypassed(program: Program, step: Step) -> Iterator[Program]:
    """Readers of the step's results read one of its operands instead."""
    for arg in arguments(step) if step.returns() else []:
        yield rename(swap(program, step), dict.fromkeys(step.returns(), arg))


def bridged(program: Program, facts: Facts, step: Step, bounded: bool = False) -> Program:
    """Plain steps in its place, which give results of the same shapes and keep every operand's gradient alive."""
    buffers = {spec.name for spec in program.inputs if not spec.is_operand}
    names = fresh_names(program)
    steps: list[Step] = []
    total = None
    for arg in (name for name in arguments(step) if name not in buffers):
        # The mean of nothing is NaN.
        steps.append(Call("mean_all" if all(facts.values[arg].shape) else "sum_all", (arg,), part := next(names)))
        if total:
            steps.append(Call("add", (total, part), part := next(names)))
        total = part
    if total and bounded:
        steps.append(Call("sin", (total,), total := next(names)))
    for out in step.returns():
        filler, value = next(names), facts.values[out]
        program = add_input(program, filler, value.shape, "constant", value.dtype)
        steps.append(Call("add", (filler, total or filler), out))
    return swap(program, step, *steps)


def fresh_names(program: Program) -> Iterator[str]:
    first = int(unused_name(program)[1:])
    return (f"t{number}" for number in range(first, first + 1000))


def copies(program: Program, names: Iterable[str]) -> tuple[list[Call], tuple[str, ...]]:
    """Steps that copy these values into new memory, and the names of the copies."""
    steps = [Call("clone", (name,), copy) for name, copy in zip(names, fresh_names(program), strict=False)]
    return steps, tuple(step.out or "" for step in steps)
