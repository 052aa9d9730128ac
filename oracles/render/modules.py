"""The `nn.Module`s of a program, which the caller builds and passes to the model."""

import re
from collections import Counter

from ...strategies.ir.facts import Facts
from ...strategies.ir.program import Program, model_arguments, model_steps
from ...strategies.ir.steps import Call, calls, reads
from ...strategies.ops import OPS


def _identity(call: Call) -> tuple[object, ...]:
    return call.op, call.args[1:], tuple(sorted(call.options.items()))


def modules(program: Program) -> dict[str, Call]:
    """By each module's name, its first call. Calls with the same state and options are of one module."""
    firsts: dict[tuple[object, ...], Call] = {}
    for call in calls(program.steps):
        if OPS[call.op].module:
            firsts.setdefault(_identity(call), call)
    return {f"module{number}": call for number, call in enumerate(firsts.values(), 1)}


def module_name(program: Program, call: Call) -> str:
    return next(name for name, first in modules(program).items() if _identity(first) == _identity(call))


def without_state(names: list[str], calls_within: list[Call], mentions: list[str]) -> list[str]:
    """The names that are mentioned as something other than a module's state."""
    state = Counter(name for call in calls_within if OPS[call.op].module for name in call.args[1:])
    return [name for name in names if mentions.count(name) > state[name]]


def passed(program: Program) -> list[str]:
    """The model's parameters."""
    steps = model_steps(program)
    tensors = without_state(model_arguments(program), calls(steps), [*reads(steps), *program.outputs])
    return [*tensors, *modules(program)]


def building(program: Program, facts: Facts) -> list[str]:
    lines = []
    for name, call in modules(program).items():
        module, state = OPS[call.op].module, call.args[1:]
        assert module is not None
        lines.append(f"{name} = {module.construct([facts.values[x].shape for x in state], call.options)}")
        attributes = (re.sub(r"\.([0-9]+)", r"[\1]", each) for each in module.attributes(call.options))
        lines += [f"{name}.{attribute} = {x}" for attribute, x in zip(attributes, state, strict=False)]
    return lines
