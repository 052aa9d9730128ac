"""Program number `index` of a campaign: the same for a seed, whoever draws it and whenever."""

import math
import random

from hypothesis import HealthCheck, given, settings
from hypothesis.strategies import SearchStrategy
from msgspec.structs import replace

from ..ir.program import Program
from ..ops import ARITHMETIC, LAYERS
from .swarm import EVERYTHING, Selection
from .whole_program import draw_program

_BYTES = 8192
MAX_STEPS = 40
# By chance alone some op is missing from any few hundred programs. On these rotas, with their turns per program,
# each layer is drawn in about fifty and each plain op in twenty.
_ROTAS = [
    ([op.name for family in families.values() for op in family], turns)
    for families, turns in ((LAYERS, 3), (ARITHMETIC, 4))
]


def _turns(seed: int, index: int) -> tuple[str, ...]:
    due: list[str] = []
    for names, turns in _ROTAS:
        cycle, place = divmod(index, math.ceil(len(names) / turns))
        due += random.Random(f"{seed} rota {cycle}").sample(names, len(names))[place * turns :][:turns]
    return tuple(due)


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
