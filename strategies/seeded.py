"""Program number `index` of a campaign: the same for a seed, whoever draws it and whenever."""

import math
import random
from collections.abc import Callable

from hypothesis import HealthCheck, given, settings
from msgspec.structs import replace

from .draw import draw_program
from .ops import ARITHMETIC, LAYERS
from .program import Program
from .swarm import EVERYTHING, Selection

_BYTES = 8192
MAX_STEPS = 40
_drawn: list[Program] = []
# By chance alone some op is missing from any few hundred programs. On a rota, each has its turn in about sixty.
_ROTA = [op.name for family in (*ARITHMETIC.values(), *LAYERS.values()) for op in family]
_TURNS_PER_PROGRAM = 4


def _turns(seed: int, index: int) -> tuple[str, ...]:
    cycle, place = divmod(index, math.ceil(len(_ROTA) / _TURNS_PER_PROGRAM))
    order = random.Random(f"{seed} rota {cycle}").sample(_ROTA, len(_ROTA))
    return tuple(order[place * _TURNS_PER_PROGRAM :][:_TURNS_PER_PROGRAM])


def _drawer(selection: Selection, max_steps: int) -> Callable[[bytes], object]:
    @settings(database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])
    @given(draw_program(max_steps, selection))
    def keep(program: Program) -> None:
        _drawn.append(program)

    return keep.hypothesis.fuzz_one_input  # pyright: ignore[reportFunctionMemberAccess]


def seeded_bytes(seed: int, index: int) -> bytes:
    return random.Random(f"{seed} {index}").randbytes(_BYTES)


def seeded_program(
    seed: int, index: int, selection: Selection = EVERYTHING, max_steps: int = MAX_STEPS, rota: bool = True
) -> Program | None:
    """None if the draw was rejected. Under `@given` most examples are near-copies; from random bytes none are."""
    _drawer(replace(selection, rota=_turns(seed, index) if rota else ()), max_steps)(seeded_bytes(seed, index))
    return _drawn.pop() if _drawn else None
