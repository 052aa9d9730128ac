"""Replays a whole program through the tracer, which says whether it is valid and gives its facts."""

import functools

import torch

from ..constructs.registry import earlier_call
from ..ir.facts import Facts, InvalidProgram
from ..ir.program import Program
from .rules import broken_rules
from .tracer import Tracer


def _trace(program: Program) -> Facts:
    tracer = Tracer(program.integers, program.dtype)
    with torch.enable_grad():
        for spec in program.inputs:
            tracer.add_input(spec)
        tracer.replay(program.steps, program)
        facts = tracer.facts(program)
    if broken := next(broken_rules(program, facts), None):
        raise InvalidProgram(broken)
    if earlier := earlier_call(program):
        trace(earlier)
    return facts


@functools.lru_cache(maxsize=512)
def _outcome(stored: str) -> Facts | str:
    """Reducing and triage ask about one program many times."""
    try:
        return _trace(Program.from_json(stored))
    except InvalidProgram as error:
        return str(error)


def trace(program: Program) -> Facts:
    """Raises InvalidProgram if the program breaks a rule."""
    if isinstance(outcome := _outcome(program.to_json()), str):
        raise InvalidProgram(outcome)
    return outcome


def is_valid(program: Program) -> bool:
    return not isinstance(_outcome(program.to_json()), str)
