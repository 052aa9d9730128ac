"""Program number `index` of a campaign: the same for a seed, whoever generates it and whenever."""

import functools
import random
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from ..constructs.registry import features
from ..generate.schedule import (
    are_compatible,
    constructs_in_turn,
    entries_in_turn,
    is_attention_pattern,
    ops_in_turn,
    pair_in_turn,
)
from ..generate.seeded import generated_from, seeded_program
from ..generate.swarm import Selection
from ..generate.whole_program import generate_program
from ..ir.program import Program
from ..ops import OPINFO
from ..sweep.space import space_of
from ..tracing.validate import trace
from .variation import varied

Source = Literal["constructs", "ops", "tables", "sweep", "variation", "long"]
# The programs of each source in one round. docs/measurements.md has what each has found for its time.
SHARES: dict[Source, int] = {"constructs": 9, "ops": 4, "tables": 5, "sweep": 2, "variation": 1, "long": 1}
_ROUND = sum(SHARES.values())
_SAMPLED_SIZES = (2, 3, 3, 4)
# Few candidates of the sweep are valid, and some draws are rejected.
_CANDIDATES, _DRAWS = 1000, 5


class Generated(NamedTuple):
    source: Source
    program: Program | None


class Mix:
    def __init__(self, seed: int, selection: Selection, reproducers: Sequence[str] = ()) -> None:
        """`reproducers` holds the stored programs to vary."""
        self._seed, self._selection, self._reproducers = seed, selection, reproducers

    def at(self, index: int) -> Generated:
        source, turn = source_of(self._seed, index)
        makers: dict[Source, Callable[[int], Program | None]] = {
            "constructs": self._of_constructs,
            "ops": self._of_ops,
            "tables": self._of_tables,
            "sweep": self._of_sweep,
            "variation": self._of_variation,
            "long": lambda turn: seeded_program(self._seed, turn, self._selection),
        }
        if self._selection.focus == (OPINFO,):
            source, turn = "tables", index
        if program := makers[source](turn):
            return Generated(source, program)
        # The selection may leave a source nothing to give. A turn below zero is no other program's.
        return Generated("constructs", self._of_constructs(-1 - index))

    def _short(self, selection: Selection, place: str, max_steps: int, percent_rated: int = 0) -> Program | None:
        strategy = generate_program(max_steps, selection, percent_more=45, percent_rated=percent_rated)
        return next(filter(None, (generated_from(strategy, self._seed, f"{place} {n}") for n in range(_DRAWS))), None)

    def _favoured(self, turn: int) -> tuple[str, ...]:
        return self._selection.favoured if turn % 4 else ()

    def _of_constructs(self, turn: int) -> Program | None:
        due = constructs_in_turn(self._seed, turn, self._selection.exclude)
        # There are thousands of pairs, so some programs take in more of them by chance.
        percent_rated = 35 if len(due) > 1 else 0
        return self._short(
            replace(self._selection, scheduled_constructs=(*due, *self._favoured(turn))),
            f"constructs {turn}",
            6,
            percent_rated,
        )

    def _of_ops(self, turn: int) -> Program | None:
        ops = tuple(f"op:{name}" for name in ops_in_turn(self._seed, turn))
        return self._short(
            replace(self._selection, scheduled_constructs=(*ops, *self._favoured(turn))), f"ops {turn}", max_steps=1
        )

    def _of_tables(self, turn: int) -> Program | None:
        selection = self._selection
        if OPINFO in selection.exclude or not all(are_compatible(OPINFO, name) for name in selection.focus):
            return None
        # The pairs are taken backwards, so as not to repeat those of the source `constructs`.
        pair = pair_in_turn(self._seed, -1 - turn, selection.exclude)
        around = [pair, ("checkpoint",), (*pair[:1], "checkpoint"), ("function",), ("transform",)][turn % 5]
        entries = entries_in_turn(self._seed, turn, selection.tables_of)
        if any(map(is_attention_pattern, entries)):
            # A program in 16 bits would mostly go without it, and lose the pattern its turn.
            around = ("float32", *around)
        due = replace(selection, scheduled_constructs=around, scheduled_entries=entries)
        return self._short(due, f"tables {turn}", max_steps=8)

    def _of_sweep(self, turn: int) -> Program | None:
        if self._selection.focus:
            # Of all small programs, too few hold it.
            return None
        space, stream = space_of(self._selection), random.Random(f"{self._seed} sweep {turn}")
        size = stream.choice(_SAMPLED_SIZES)
        count = space.candidates(size)
        numbers = (stream.randrange(count) for _ in range(_CANDIDATES if count else 0))
        return next(filter(None, (space.program(size, number) for number in numbers)), None)

    def _of_variation(self, turn: int) -> Program | None:
        stream, selection = random.Random(f"{self._seed} variation {turn}"), self._selection
        # Each has a rank of its own, so that one more known finding changes few of a seed's programs.
        ranked = sorted(self._reproducers, key=lambda stored: random.Random(f"{self._seed} {turn} {stored}").random())
        for stored in ranked[:_DRAWS]:
            if program := varied(Program.from_json(stored), space_of(selection).alphabet, stream):
                held = features(program, trace(program))
                if held.isdisjoint(selection.exclude) and held.issuperset(selection.focus):
                    return program
        return None


@functools.lru_cache(maxsize=4)
def _round(seed: int, number: int) -> list[Source]:
    """Shuffled, so that no pipeline that takes turns is tied to a source. A run begins with what is quickest."""
    sources: list[Source] = [source for source, share in SHARES.items() for _ in range(share)]
    random.Random(f"{seed} sources {number}").shuffle(sources)
    return sources if number else sorted(sources, key=lambda source: source in ("long", "tables"))


def source_of(seed: int, index: int) -> tuple[Source, int]:
    """And how many programs that source has given before."""
    number, place = divmod(index, _ROUND)
    sources = _round(seed, number)
    return sources[place], number * SHARES[sources[place]] + sources[:place].count(sources[place])
