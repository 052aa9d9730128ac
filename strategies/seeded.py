"""Program number `index` of a campaign: the same for a seed, whoever draws it and whenever."""

import random

from hypothesis import HealthCheck, given, settings

from . import programs
from .program import Program

_BYTES = 4096
_drawn: list[Program] = []


@settings(database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(programs())
def _keep(program: Program) -> None:
    _drawn.append(program)


def seeded_bytes(seed: int, index: int) -> bytes:
    return random.Random(f"{seed} {index}").randbytes(_BYTES)


def seeded_program(seed: int, index: int) -> Program | None:
    """None if the draw was rejected. Under `@given` most examples are near-copies; from random bytes none are."""
    _keep.hypothesis.fuzz_one_input(seeded_bytes(seed, index))  # pyright: ignore[reportFunctionMemberAccess]
    return _drawn.pop() if _drawn else None
