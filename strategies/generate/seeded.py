"""Draws a program from a seed alone, so that it is the same whoever generates it and whenever."""

import random

from hypothesis import HealthCheck, given, settings
from hypothesis.strategies import SearchStrategy
from msgspec.structs import replace

from ..ir.program import Program
from .schedule import ops_in_turn
from .swarm import EVERYTHING, Selection
from .whole_program import generate_program

_BYTES = 8192
MAX_STEPS = 40


def generated_from(strategy: SearchStrategy[Program], seed: int, place: int | str) -> Program | None:
    """None if the draw was rejected. Random bytes drive it, so it depends on no earlier example."""
    generated: list[Program] = []

    @settings(database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])
    @given(strategy)
    def keep(program: Program) -> None:
        generated.append(program)

    keep.hypothesis.fuzz_one_input(random.Random(f"{seed} {place}").randbytes(_BYTES))  # pyright: ignore[reportFunctionMemberAccess]
    return generated.pop() if generated else None


def seeded_program(
    seed: int, index: int, selection: Selection = EVERYTHING, max_steps: int = MAX_STEPS, schedule_ops: bool = True
) -> Program | None:
    return generated_from(
        generate_program(max_steps, replace(selection, scheduled_ops=ops_in_turn(seed, index) if schedule_ops else ())),
        seed,
        index,
    )
