"""Program number `index` of a campaign: the same for a seed, whoever draws it and whenever."""

import math
import random

from hypothesis import HealthCheck, given, settings
from hypothesis.strategies import SearchStrategy
from msgspec.structs import replace

from .draw import draw_program
from .ops import ARITHMETIC, LAYERS
from .program import Program
from .swarm import EVERYTHING, Selection

_BYTES = 8192
MAX_STEPS = 40
# By chance alone some op is missing from any few hundred programs. On a rota, each has its turn in about sixty.
_ROTA = [op.name for family in (*ARITHMETIC.values(), *LAYERS.values()) for op in family]
_TURNS_PER_PROGRAM = 4


def _turns(seed: int, index: int) -> tuple[str, ...]:
    cycle, place = divmod(index, math.ceil(len(_ROTA) / _TURNS_PER_PROGRAM))
    order = random.Random(f"{seed} rota {cycle}").sample(_ROTA, len(_ROTA))
    return tuple(order[place * _TURNS_PER_PROGRAM :][:_TURNS_PER_PROGRAM])


def drawn_from(strategy: SearchStrategy[Program], seed: int, place: int | str) -> Program | None:
    """None if the draw was rejected. Under `@given` most examples are near-copies; from random bytes none are."""
    drawn: list[Program] = []

    @settings(database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])
    @given(strategy)
    def keep(program: Program) -> None:
        drawn.append(program)

    keep.hypothesis.fuzz_one_input(random.Random(f"{seed} {place}").randbytes(_BYTES))  # pyright: ignore[reportFunctionMemberAccess]
    return drawn.pop() if drawn else None


def seeded_program(
    seed: int, index: int, selection: Selection = EVERYTHING, max_steps: int = MAX_STEPS, rota: bool = True
) -> Program | None:
    return drawn_from(
        draw_program(max_steps, replace(selection, rota=_turns(seed, index) if rota else ())), seed, index
    )
