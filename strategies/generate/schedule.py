"""Gives every op, every construct that has a rate and every pair of those its turn. By chance some would wait long."""

import functools
import math
import random
from collections.abc import Sequence

from ..constructs.construct import Setting
from ..constructs.registry import CONFLICTS, CONSTRUCTS, having, with_needs
from ..ops import ARITHMETIC, FAMILIES, LAYERS
from ..tables.catalog import catalog

# The families of each round robin, and how many of their ops a program gets.
_OP_TURNS = ((LAYERS, 3), (ARITHMETIC, 4), (("view", "write"), 1))
_OBSERVING_EVERY = 7
_ENTRIES_EACH = 4
_PATTERN_EVERY = 3


def ops_in_turn(seed: int, turn: int) -> tuple[str, ...]:
    due: list[str] = []
    for families, count in _OP_TURNS:
        names = [op.name for family in families for op in FAMILIES[family]]
        cycle, place = divmod(turn, math.ceil(len(names) / count))
        due += random.Random(f"{seed} ops {cycle}").sample(names, len(names))[place * count :][:count]
    return tuple(due)


def entries_in_turn(seed: int, turn: int, tables_of: str) -> tuple[str, ...]:
    """Of PyTorch's tables. The attention patterns are few and in most models, so they have turns of their own."""
    keys = _entry_cycle(seed, tables_of)
    due = [keys[(turn * _ENTRIES_EACH + place) % len(keys)] for place in range(_ENTRIES_EACH)]
    patterns = list(filter(is_attention_pattern, dict.fromkeys(keys)))
    cycle, place = divmod(turn, _PATTERN_EVERY)
    return (*due, patterns[cycle % len(patterns)]) if patterns and not place else tuple(due)


def is_attention_pattern(key: str) -> bool:
    return key.endswith(" attention")


@functools.lru_cache(maxsize=4)
def _entry_cycle(seed: int, tables_of: str) -> list[str]:
    """Those with a gradient come round three times for each turn of the others."""
    entries = [entry for entry in catalog(tables_of).values() if entry.has_samples]
    graded = [entry.key for entry in entries if entry.differentiable and entry.kind not in ("integer", "boolean")]
    others = sorted({entry.key for entry in entries} - set(graded))
    stream, keys = random.Random(f"{seed} entries"), []
    stream.shuffle(others)
    for part in range(3):
        keys += stream.sample(turns := [*graded, *others[part::3]], len(turns))
    return keys


def scheduled_constructs(exclude: Sequence[str]) -> list[str]:
    """Those that generation has a rate for, but for the families whose ops have their own turns."""
    return [
        name
        for name, each in CONSTRUCTS.items()
        if (each.rate or each.weight or (each.percent and not isinstance(each, Setting)))
        and name not in (*LAYERS, *ARITHMETIC)
        if set(with_needs(name)).isdisjoint(exclude)
    ]


def are_compatible(first: str, second: str) -> bool:
    return not any(other in CONFLICTS[need] for need in with_needs(first) for other in with_needs(second))


@functools.lru_cache(maxsize=16)
def _tournament(seed: int, exclude: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Rounds by the circle method: each has every construct once, and all of them together every pair once."""
    names = scheduled_constructs(exclude)
    seats: list[str | None] = [
        *random.Random(f"{seed} constructs").sample(names, len(names)),
        *[None] * (len(names) % 2),
    ]
    turns: list[tuple[str, ...]] = []
    for _ in range(len(seats) - 1):
        for first, second in zip(seats[: len(seats) // 2], reversed(seats), strict=False):
            pair = tuple(filter(None, (first, second)))
            turns += [pair] if len(pair) < 2 or are_compatible(*pair) else [(name,) for name in pair]
        seats = [seats[0], seats[-1], *seats[1:-1]]
    return turns or [()]


def pair_in_turn(seed: int, turn: int, exclude: tuple[str, ...]) -> tuple[str, ...]:
    """Two that conflict get a turn each."""
    turns = _tournament(seed, exclude)
    return turns[turn % len(turns)]


def constructs_in_turn(seed: int, turn: int, exclude: tuple[str, ...]) -> tuple[str, ...]:
    """A pair and a third, or every so often one that adds an observation, which few others leave intact.

    Most of a short program's cost does not depend on its steps. The third is half a round away from its own turn.
    """
    observing = sorted(having("adds_observation"))
    cycle, place = divmod(turn + 1, _OBSERVING_EVERY)
    if not place:
        return (observing[cycle % len(observing)],)
    pair, ahead = pair_in_turn(seed, turn - cycle, exclude), len(scheduled_constructs(exclude)) // 4
    others = pair_in_turn(seed, turn - cycle + ahead, exclude)
    fitting = [other for other in others if other not in pair and all(are_compatible(other, each) for each in pair)]
    return (*pair, *fitting[:1])
