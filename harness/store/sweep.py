"""What a summary keeps of a sweep."""

from collections import defaultdict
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
    # And every shard's below this one.
    done_in_all_shards: Count = 0
    # How many this run has begun, and whether none is left.
    begun: Count = 0
    complete: bool = False

    @property
    def _first_undone(self) -> int:
        return min([self.next, *self.unfinished])

    def carried_on_from(self, earlier: "Sweep | None") -> "Sweep":
        """For a new run."""
        if earlier is None or earlier.complete:
            return self
        in_all = earlier._first_undone if earlier.shards == 1 else earlier.done_in_all_shards
        carried = replace(
            self, seed=earlier.seed, fingerprint=earlier.fingerprint, next=in_all, done_in_all_shards=in_all
        )
        if (earlier.shard, earlier.shards) != (self.shard, self.shards):
            return carried
        return replace(carried, next=earlier.next, unfinished=list(earlier.unfinished))


def joined_space(shards: Sequence[tuple[Sweep, dict[str, Size]]]) -> dict[str, Size]:
    """Of runs over the same programs. Only different shards of one division add up: others may have run the same."""
    joined: dict[str, Size] = {}
    for size in sorted({size for _, space in shards for size in space}):
        parts = [(sweep, space[size]) for sweep, space in shards if size in space]
        run: dict[int, dict[int, int]] = defaultdict(dict)
        for sweep, part in sorted(parts, key=lambda pair: pair[1].run):
            run[sweep.shards][sweep.shard] = part.run
        counted = min((part for _, part in parts), key=lambda part: part.estimated)
        joined[size] = replace(counted, run=max(sum(by_shard.values()) for by_shard in run.values()))
    return joined


def added_spaces(spaces: Sequence[dict[str, Size]]) -> dict[str, Size]:
    """Of sweeps over different programs, pipelines or builds."""
    total: dict[str, Size] = {}
    for size, part in (item for space in spaces for item in space.items()):
        so_far = total.get(size, Size(0))
        total[size] = Size(so_far.programs + part.programs, so_far.run + part.run, so_far.estimated or part.estimated)
    return total


def joined_sweep(sweeps: Sequence[Sweep]) -> Sweep | None:
    """One without shards, from which to carry on leaves nothing out."""
    if not sweeps:
        return None
    first = sweeps[0]
    alike = {sweep.shard for sweep in sweeps if (sweep.fingerprint, sweep.shards) == (first.fingerprint, first.shards)}
    has_all = len(alike) == first.shards
    done = min(sweep._first_undone if has_all else sweep.done_in_all_shards for sweep in sweeps)
    complete = has_all and all(sweep.complete for sweep in sweeps)
    return replace(first, shard=1, shards=1, next=done, done_in_all_shards=done, unfinished=[], complete=complete)
