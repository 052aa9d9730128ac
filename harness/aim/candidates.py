"""Says which ways to generate programs give an aten op."""

import contextlib
import functools
import itertools
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ...strategies.generate.swarm import EVERYTHING, Selection
from ...strategies.ir.facts import InvalidProgram
from ...strategies.ir.steps import Shape
from ...strategies.ops import FAMILY_OF, OPINFO, OPS, OWN
from ...strategies.sweep.alphabet import FILLER, shape_for
from ...strategies.sweep.placement import Placement, placed, run_once
from ...strategies.tables.catalog import build_digest, catalog
from ...strategies.tables.survey import samples_by_aten_op
from ..store.cache import remembered

# An op's options and the rank of its operand decide which aten ops it runs, so several are tried.
_DRAWS = 12
_SHAPES = [(3, 4), (2, 3, 4), (2, 2, 4, 4), (2, 2, 3, 4, 4)]


def selections_for(aten_ops: Collection[str], run: Selection = EVERYTHING) -> list[Selection]:
    """Those whose programs may run one of these, forward or backward, with nothing decomposed.

    The names are like `aten.add` or `aten.add.Tensor`. The search takes the answers in turn, and confirms each by a
    compile. It adds the run's own focus.
    """
    packets = {".".join(name.split(".")[:2]) for name in aten_ops}
    names = [name for name, its in _aten_ops_by_op().items() if not packets.isdisjoint(its)]
    # The op of that very name first, and then those that run little else.
    names.sort(key=lambda name: (f"aten.{name}" not in packets, len(_aten_ops_by_op()[name])))
    ours = [Selection(scheduled_constructs=(f"op:{name}",)) for name in names if f"op:{name}" not in run.exclude]
    by_op = {} if OPINFO in run.exclude else _samples_by_aten_op(run.tables_of)
    samples = dict.fromkeys(itertools.chain(*itertools.zip_longest(*(by_op.get(name, ()) for name in sorted(packets)))))
    theirs = [Selection(scheduled_entries=(key,)) for key in samples if key]
    # One of ours draws other options each time, and so comes round again.
    pairs = zip(itertools.cycle(ours), theirs) if len(theirs) > len(ours) > 0 else itertools.zip_longest(ours, theirs)
    return [each for pair in pairs for each in pair if each]


class _Dispatched(TorchDispatchMode):
    def __init__(self, names: Counter[str]) -> None:
        super().__init__()
        self._names = names

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # It would import Dynamo, which takes seconds.
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = str(op.overloadpacket)
        # A compiler makes a write functional.
        self._names.update({name, name.removesuffix("_")})
        return op(*args, **(kwargs or {}))


class _Called(TorchFunctionMode):
    """A composite op such as `aten.linear` never reaches a dispatch mode."""

    def __init__(self, names: Counter[str]) -> None:
        super().__init__()
        self._names = names

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._names[f"aten.{getattr(function, '__name__', '')}"] += 1
        return function(*args, **(kwargs or {}))


def _run(name: str, shape: Shape, placement: Placement) -> tuple[Counter[str], Counter[str]]:
    """The aten ops of the forward and of the backward pass, as gradsift's own torch runs them."""
    forward, backward = Counter[str](), Counter[str]()
    with contextlib.suppress(InvalidProgram):
        with _Dispatched(forward), _Called(forward):
            result = run_once(name, shape, placement.options, placement.others)[0][-1]
        if result.requires_grad:
            cotangent = result.detach()
            with _Dispatched(backward):
                result.backward(cotangent)
    return forward, backward


def _aten_ops_of(name: str, overhead: Counter[str]) -> set[str]:
    # An op with a stand-in, such as dropout, is known only by its name.
    names = {f"aten.{name}", f"aten.native_{name}"}
    op, first = OPS[name], shape_for(name)
    shapes = [] if first is None else [first, *(each for each in _SHAPES if len(each) in op.ranks and not op.suits)]
    tried = []
    for draw, shape in zip(range(_DRAWS), itertools.cycle(shapes)):
        if (placement := placed(name, shape, first_attempt=draw)) and (shape, placement) not in tried:
            tried.append((shape, placement))
            forward, backward = _run(name, shape, placement)
            names.update(forward - overhead, backward)
    return {each for each in names if not each.startswith("aten.__") and hasattr(torch.ops.aten, each[len("aten.") :])}


@contextlib.contextmanager
def _without_side_effects() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # Under pytest this is the user's process. On such small tensors, more threads only wait for one another.
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        yield


@_without_side_effects()
def _survey(ops: list[str]) -> dict[str, list[str]]:
    # The making of an operand and the check of a result.
    overhead, _ = _run(FILLER, _SHAPES[0], Placement({}, (), _SHAPES[0]))
    return {name: sorted(_aten_ops_of(name, overhead)) for name in ops}


@functools.cache
def _samples_by_aten_op(tables_of: str) -> dict[str, list[str]]:
    survey = _without_side_effects()(lambda: samples_by_aten_op(catalog(tables_of).values()))
    return remembered("aten-samples", (torch.__version__, build_digest(tables_of or sys.executable)), survey)


@functools.cache
def _aten_ops_by_op() -> dict[str, list[str]]:
    ops = [name for name in OPS if FAMILY_OF[name] != OWN]
    return remembered("aten-ops", (torch.__version__, _DRAWS, ops), lambda: _survey(ops))
