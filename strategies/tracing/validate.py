"""Replays a whole program through the tracer, which says whether it is valid and gives its facts."""

import functools
from collections.abc import Iterable

import torch

from ..constructs.earlier_calls import earlier_call
from ..ir.facts import Facts, InvalidProgram
from ..ir.program import Block, Call, Checkpoint, Function, Program, Step, checkpoint_results
from .rules import broken_rules
from .tracer import Tracer


def _replay(tracer: Tracer, program: Program, steps: Iterable[Step]) -> None:
    for step in steps:
        match step:
            case Call():
                tracer.call(step)
            case Block():
                with tracer.region(step.kind):
                    _replay(tracer, program, step.steps)
            case Checkpoint():
                if not checkpoint_results(program, step):
                    raise InvalidProgram("a checkpoint returns nothing")
                with tracer.region("checkpoint"):
                    _replay(tracer, program, step.steps)
                tracer.close_checkpoint(step)
            case Function():
                if not 0 < len(step.results) == len(step.outs) == len(step.grads):
                    raise InvalidProgram("a Function needs one out and one grad for each result")
                with tracer.region("forward"):
                    _replay(tracer, program, step.forward)
                with tracer.backward_body(step.grads, step.results):
                    _replay(tracer, program, step.backward)
                tracer.close_function(step)


def _trace(program: Program) -> Facts:
    tracer = Tracer(program.integers)
    with torch.enable_grad():
        for spec in program.inputs:
            tracer.add_input(spec)
        _replay(tracer, program, program.steps)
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
