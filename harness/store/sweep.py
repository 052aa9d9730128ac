"""What a summary keeps of a sweep."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

# Beyond it, fewer than one candidate in a thousand is valid.
MAX_SIZE = 5

Count = Annotated[int, Meta(ge=0, lt=2**63 - 1)]


class Size(msgspec.Struct):
    """The programs of one size, counted once for each pipeline."""

    programs: Count
    run: Count = 0
    # Whether `programs` is worked out from a sample.
    estimated: bool = False


class Sweep(msgspec.Struct, kw_only=True):
    size: Annotated[int, Meta(ge=1, le=MAX_SIZE)]
    # From 1.
    shard: Annotated[int, Meta(ge=1)] = 1
    shards: Annotated[int, Meta(ge=1)] = 1
    # Whether it has the run to itself, or takes turns with generated programs.
    alone: bool = True
    # These two fix which program an index stands for.
    seed: int = 0
    fingerprint: str = ""
    # The shard's programs below this index are done, but for the `unfinished`.
    next: Count = 0
    unfinished: list[Count] = []
    # How many this run has begun, and whether none is left.
    begun: Count = 0
    complete: bool = False

    def carried_on_from(self, earlier: "Sweep | None") -> "Sweep":
        """For a new run."""
        if earlier is None or earlier.complete:
            return self
        place = {name: getattr(earlier, name) for name in ("seed", "fingerprint", "next")}
        return replace(self, **place, unfinished=list(earlier.unfinished))


def joined_spaces(spaces: Sequence[dict[str, Size]]) -> dict[str, Size]:
    """Shards count the same programs, and each runs its own."""
    joined: dict[str, Size] = {}
    for size in sorted({size for space in spaces for size in space}):
        parts = [space[size] for space in spaces if size in space]
        best = min(parts, key=lambda part: part.estimated)
        joined[size] = replace(best, run=sum(part.run for part in parts))
    return joined


def joined_sweeps(sweeps: Sequence[Sweep]) -> Sweep | None:
    """The one that is furthest behind, so that to carry on from it leaves nothing out."""
    rewound = [replace(sweep, next=min([sweep.next, *sweep.unfinished]), unfinished=[]) for sweep in sweeps]
    return min(rewound, key=lambda sweep: (sweep.complete, sweep.next), default=None)
