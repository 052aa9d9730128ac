"""The order of a sweep: smallest first, and within a size a seeded shuffle, so that any prefix is a fair sample."""

import bisect
import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path

from ..ir.program import Program
from .space import Space

_ROUNDS = 4


def _hash(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def shuffled(position: int, count: int, seed: int) -> int:
    """A permutation of `range(count)` that needs no table: a Feistel network, applied until it lands in range."""
    bits = ((count - 1).bit_length() + 1) // 2
    while True:
        left, right = divmod(position, 1 << bits)
        for turn in range(_ROUNDS):
            left, right = right, left ^ (_hash(seed, turn, right) % (1 << bits))
        if (position := (left << bits) + right) < count:
            return position


class Order:
    """Gives each candidate an index. With several spaces, one for each pipeline, they take turns."""

    def __init__(self, spaces: Sequence[Space], size: int, seed: int) -> None:
        self._spaces, self._seed = spaces, seed
        widths = (len(spaces) * max(space.candidates(each) for space in spaces) for each in range(1, size + 1))
        # For each size from 1, the index after its last.
        self.ends = list(itertools.accumulate(widths))

    @property
    def fingerprint(self) -> str:
        """Where this and the seed are the same, an index means the same program."""
        # Any rule or draw may decide which candidates are valid.
        source = [file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
        return f"{_hash(source, [(space.describe(), space.candidates(2)) for space in self._spaces]):016x}"

    def _candidate(self, index: int) -> tuple[int, int, int]:
        """Its size, the position of its space, and its number there."""
        at = bisect.bisect_right(self.ends, index)
        start, turns = self.ends[at - 1] if at else 0, len(self._spaces)
        position, turn = divmod(index - start, turns)
        return at + 1, turn, shuffled(position, (self.ends[at] - start) // turns, self._seed)

    def shard_of(self, index: int, shards: int) -> int:
        """From 0. It does not depend on the seed, so shards need not share one."""
        return _hash(self._candidate(index)) % shards

    def program(self, index: int) -> Program | None:
        size, turn, number = self._candidate(index)
        space = self._spaces[turn]
        return space.program(size, number) if number < space.candidates(size) else None
