"""Program number `index` of a campaign: the same for a seed, whoever draws it and whenever."""

import functools
import random
from collections.abc import Callable

from hypothesis import HealthCheck, given, settings

from .draw import draw_program
from .program import Program
from .swarm import EVERYTHING, Selection

_BYTES = 4096
_drawn: list[Program] = []


MAX_STEPS = 40


@functools.cache
def _drawer(selection: Selection) -> Callable[[bytes], object]:
    @settings(database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])
    @given(draw_program(MAX_STEPS, selection))
    def keep(program: Program) -> None:
        _drawn.append(program)

    return keep.hypothesis.fuzz_one_input  # pyright: ignore[reportFunctionMemberAccess]


def seeded_bytes(seed: int, index: int) -> bytes:
    return random.Random(f"{seed} {index}").randbytes(_BYTES)


def seeded_program(seed: int, index: int, selection: Selection = EVERYTHING) -> Program | None:
    """None if the draw was rejected. Under `@given` most examples are near-copies; from random bytes none are."""
    _drawer(selection)(seeded_bytes(seed, index))
    return _drawn.pop() if _drawn else None
