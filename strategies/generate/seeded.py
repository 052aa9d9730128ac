"""Program number `index` of a campaign: the same for a seed, whoever generates it and whenever."""

import math
import random

from hypothesis import HealthCheck, given, settings
from hypothesis.strategies import SearchStrategy
from msgspec.structs import replace

from ..ir.program import Program
from ..ops import ARITHMETIC, LAYERS
from .swarm import EVERYTHING, Selection
from .whole_program import generate_program

_BYTES = 8192
MAX_STEPS = 40
# By chance alone some op is missing from any few hundred programs. With so many turns in each program, every
# layer has had one after about fifty programs, and every plain op after twenty.
_ROUND_ROBINS = [
    ([op.name for family in families.values() for op in family], turns)
    for families, turns in ((LAYERS, 3), (ARITHMETIC, 4))
]


def _turns(seed: int, index: int) -> tuple[str, ...]:
    due: list[str] = []
    for names, turns in _ROUND_ROBINS:
        cycle, place = divmod(index, math.ceil(len(names) / turns))
        due += random.Random(f"{seed} ops {cycle}").sample(names, len(names))[place * turns :][:turns]
    return tuple(due)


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
        generate_program(max_steps, replace(selection, scheduled_ops=_turns(seed, index) if schedule_ops else ())),
        seed,
        index,
    )
