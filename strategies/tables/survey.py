"""Says which aten ops the samples of the tables run, forward and backward."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..ir.facts import InvalidProgram
from .adapting import Adapted, on_own_numbers
from .catalog import Entry
from .vetting import aten_ops

# Integer and boolean samples are the same calls as an entry's others, and seldom run another op.
_SAMPLES = {"real": 40, "module": 40, "attention": 4, "complex": 8, "integer": 4, "boolean": 2}


def distinct_samples(entry: Entry) -> Iterator[tuple[int, Adapted, frozenset[str]]]:
    """The place of each sample that can run, its call and its aten ops. Of those with the same ops, only three."""
    seen: dict[frozenset[str], int] = defaultdict(int)
    for place, sample in enumerate(entry.samples[: _SAMPLES[entry.kind]]):
        with contextlib.suppress(InvalidProgram):
            call = on_own_numbers(entry, sample)
            # A composite op never reaches a dispatch mode.
            own = call.invocation.name.removeprefix("torch.").removeprefix("nn.functional.").removeprefix("Tensor.")
            names = frozenset([f"aten.{own.replace('.', '_')}", *aten_ops(call.invocation, call.numbers())])
            seen[names] += 1
            if seen[names] <= 3:
                yield place, call, names


def samples_by_aten_op(entries: Iterable[Entry]) -> dict[str, list[str]]:
    """As `KEY#SAMPLE`. The entry of that very name comes first, and then those that run little else."""
    found: dict[str, list[tuple[bool, bool, int, str]]] = defaultdict(list)
    for entry in entries:
        for place, _, names in distinct_samples(entry):
            for name in names:
                is_other = name.strip("_").removeprefix("aten.") not in entry.name.replace(".", "_")
                found[name].append((is_other, entry.kind != "real", len(names), f"{entry.key}#{place}"))
    return {name: [each[-1] for each in sorted(samples)[:60]] for name, samples in found.items()}
