"""Counts the checked programs that exercised what a run was given, and says when that is too little for a pass."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec

from ..under_test.messages import CHANGED_GRAPH

# Among the counts, that of the programs that ran a line to cover.
COVER = "cover"
_FILES_LISTED, _RANGES_LISTED = 20, 20


class Lines(msgspec.Struct):
    """Those of one file that were to be covered."""

    ran: list[int] = []
    missed: list[int] = []
    # No program can run these.
    at_import: list[int] = []

    def having_run(self, lines: Iterable[int]) -> "Lines":
        every, ran = {*self.ran, *self.missed}, {*self.ran, *lines}
        return Lines(sorted(every & ran), sorted(every - ran), self.at_import)


Covered = dict[str, Lines]


def add(counts: dict[str, int], covered: Covered, names: Collection[str], lines: Mapping[str, Sequence[int]]) -> None:
    """What one checked program exercised."""
    for name in names:
        counts[name] = counts.get(name, 0) + 1
    for file, numbers in lines.items():
        covered[file] = covered[file].having_run(numbers)


def joined(parts: Iterable[Covered]) -> Covered:
    total: Covered = {}
    for file, lines in (item for part in parts for item in part.items()):
        before = total.get(file, Lines())
        every = sorted({*before.ran, *before.missed, *lines.ran, *lines.missed})
        at_import = sorted({*before.at_import, *lines.at_import})
        total[file] = Lines([], every, at_import).having_run([*before.ran, *lines.ran])
    return total


def shortfalls(counts: Mapping[str, int], covered: Covered) -> Iterator[str]:
    for name, count in counts.items():
        if name.startswith(("aten.", "prims.")) and not count:
            yield f"not reached: no checked program held {name}"
    if covered and not any(lines.ran for lines in covered.values()):
        files = ", ".join(covered) if len(covered) <= 3 else f"{len(covered)} files"
        yield f"not reached: no checked program ran any of the lines to cover in {files}"


def _ranges(numbers: Sequence[int], others: Iterable[int]) -> str:
    """A range runs on over lines without code, and ends at one of `others`."""
    own = set(numbers)
    runs = [list(run) for is_own, run in itertools.groupby(sorted({*own, *others}), own.__contains__) if is_own]
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(texts[:_RANGES_LISTED]) + (", and more in summary.json" if texts[_RANGES_LISTED:] else "")


def described(counts: Mapping[str, int], covered: Covered) -> Iterator[str]:
    for name, count in counts.items():
        if not name.endswith(CHANGED_GRAPH):
            what = "the lines to cover" if name == COVER else name
            changed = counts.get(name + CHANGED_GRAPH)
            effect = "" if changed is None else f"; it changed a graph in {changed}"
            yield f"{count} checked program{'s' * (count != 1)} exercised {what}{effect}"
    for file, lines in itertools.islice(covered.items(), _FILES_LISTED):
        yield f"{file}: {len(lines.ran)} of {len(lines.ran) + len(lines.missed)} lines ran in a checked program"
        if lines.ran:
            yield f"  ran: {_ranges(lines.ran, lines.missed)}"
        if lines.missed:
            yield f"  not reached: {_ranges(lines.missed, lines.ran)}"
        if lines.at_import:
            yield f"  not counted: {len(lines.at_import)} that only an import runs"
    if len(covered) > _FILES_LISTED:
        yield f"and {len(covered) - _FILES_LISTED} more files"
