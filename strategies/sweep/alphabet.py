"""What the sweep makes its programs of, all derived from the declarations of the ops and constructs."""

import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from msgspec.structs import replace

from ..constructs.construct import Body, Construct, Region
from ..constructs.registry import CONSTRUCTS, of_kind, with_needs
from ..generate.choices import Choices
from ..generate.swarm import Selection
from ..ir.edits import with_input, with_schedule
from ..ir.program import Program, Role, callers_values, model_steps
from ..ir.steps import Shape, Step
from ..ops import ARITHMETIC, FAMILY_OF, LAYERS, OPS
from ..removal import visible
from ..tracing.memory import address, overlaps_itself
from ..tracing.validate import is_valid, trace
from .placement import placed, run_once

# Square, so that a value meets its own transpose. An op that takes no matrix gets the first that it takes.
_SHAPES: list[Shape] = [(3, 3), (3,), (2, 3, 4), (2, 2, 4, 4), (2, 2, 3, 4, 4)]
# A region around this op alone counts as one step.
FILLER = "sin"
_ROLES: tuple[Role, ...] = ("input", "parameter", "activation", "constant")


class Form(NamedTuple):
    name: str
    make: Callable[[Body], Step | None]


class Letter(NamedTuple):
    """One step: an op, a region around the filler or around nothing, or an op that the caller runs."""

    op: str | None
    # Of a new input for its first operand.
    shape: Shape = _SHAPES[0]
    form: Form | None = None
    place: str = "model"


class Departure(NamedTuple):
    """A change to a whole program. It gives one candidate for each place that it can take."""

    name: str
    candidates: Callable[[Program], Iterable[Program]]
    # The most places for each of the program's values, or 0 if it has just one in all.
    per_value: int = 1

    def places(self, values: int) -> int:
        return self.per_value * values or 1


@dataclass(frozen=True)
class Alphabet:
    letters: tuple[Letter, ...]
    forms: tuple[Form, ...] = ()
    departures: tuple[Departure, ...] = ()
    # The other ops of each class, which are enumerated only as programs of size 1.
    singles: tuple[Letter, ...] = ()

    def describe(self) -> str:
        letters = [(op, shape, form and form.name, place) for op, shape, form, place in (*self.letters, *self.singles)]
        return repr([letters, [form.name for form in self.forms], [departure.name for departure in self.departures]])


@functools.cache
def shape_for(name: str) -> Shape | None:
    """One that the op takes as its first operand."""
    op = OPS[name]
    shapes = [op.suits] if op.suits else _SHAPES
    fitting = (shape for shape in shapes if placed(name, shape))
    # What an op accepts may also depend on a role, which is a departure.
    return next((shape for shape in fitting if op.kind != "view" or op.accepts(torch.empty(shape))), None)


@functools.cache
def behaviour(name: str) -> Hashable:
    """What autograd sees of an op: what it saves, views, writes and returns. Ops that agree in this are one class."""
    op, family, shape = OPS[name], FAMILY_OF[name], shape_for(name) or ()
    # An op that a construct needs, or that is described as a construct, is a class of its own.
    is_needed = any(f"op:{name}" in each.needs for each in CONSTRUCTS.values()) or CONSTRUCTS[f"op:{name}"].doc
    if op.only_watches or is_needed or not (placement := placed(name, shape)):
        return name
    (first, *others, result), saved = run_once(name, shape, placement.options, placement.others)
    if op.kind == "view":
        return family, op.stops_gradient, "read-only" if op.freezes else _kind_of_view(first, result)
    saves = "result" if address(result) in saved else bool(saved)
    if family in LAYERS:
        # Plain arithmetic has their other behaviours.
        return ("module", op.module.buffers > 0) if op.module else None
    if family in ARITHMETIC:
        # A family that a construct needs is one class, as the matrix products are for autocast.
        is_product = any(family in each.needs for each in CONSTRUCTS.values() if not each.variant_of)
        return is_product or op.takes or (("reshapes", bool(saves)) if result.shape != shape else (saves, bool(others)))
    overwrites = op.kind == "write" and not _gradient_of_first(first, result).any()
    return family, op.kind, saves, bool(others), overwrites, op.torch_prelude


def _kind_of_view(base: torch.Tensor, view: torch.Tensor) -> str:
    kinds = {"itself": view is base, "overlapping": overlaps_itself(view), "offset": view.storage_offset()}
    return next((kind for kind, holds in kinds.items() if holds), "dense" if view.is_contiguous() else "permuted")


def _gradient_of_first(first: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """Of a written tensor's old value, which is the leaf at the end of the first edges."""
    node = result.grad_fn
    while node is not None and node.next_functions:
        node = node.next_functions[0][0]
    leaf = getattr(node, "variable", None)
    return torch.zeros_like(first) if leaf is None else torch.autograd.grad(result.sum(), leaf)[0]


def _with_role(role: Role) -> Departure:
    def candidates(program: Program) -> Iterator[Program]:
        return (with_input(program, replace(x, role=role)) if x.is_operand else program for x in program.inputs)

    return Departure(f"role {role}", candidates)


def _returnable(program: Program) -> list[str]:
    tensors = set(callers_values(program)) - {spec.name for spec in program.inputs if not spec.is_operand}
    return [*(name for name in callers_values(program) if name in tensors), *visible(model_steps(program))]


def _with_cotangents(layout: str) -> Departure:
    return Departure(f"cotangents {layout}", lambda program: [with_schedule(program, cotangents=layout)], per_value=0)


# What is no construct, and so has no declaration.
PLAIN_DEPARTURES = (
    Departure("other output", lambda program: [replace(program, outputs=(name,)) for name in _returnable(program)]),
    Departure("further output", lambda p: [replace(p, outputs=(*p.outputs, name)) for name in _returnable(p)]),
    *map(_with_role, _ROLES),
    *map(_with_cotangents, ("transposed", "expanded")),
)


class _LastChoices(Choices):
    def __init__(self) -> None:
        pass

    def integer(self, low: int, high: int) -> int:
        return high


def _added(construct: Construct) -> Departure:
    def candidates(program: Program) -> Iterable[Program]:
        if construct.add is None or not is_valid(program):
            return []
        return itertools.islice(construct.add(program, trace(program), _LastChoices()), 1)

    return Departure(construct.name, candidates, per_value=0)


def _representatives(names: Iterable[str], focus: Collection[str]) -> list[str]:
    """The first op of each class, and one of whatever is in focus."""
    classes: dict[Hashable, str] = {}
    for name in names:
        focused = next((each for each in (f"op:{name}", FAMILY_OF[name]) if each in focus), None)
        for key in (behaviour(name), focused):
            classes.setdefault(key, name)
    return list(dict.fromkeys(name for key, name in classes.items() if key is not None))


@functools.cache
def alphabet_of(selection: Selection) -> Alphabet:
    def allowed(name: str) -> bool:
        return set(with_needs(name)).isdisjoint(selection.exclude)

    shapes = {name: shape for name in OPS if allowed(f"op:{name}") and (shape := shape_for(name)) is not None}
    chosen = _representatives(shapes, selection.focus)
    constructs = [construct for name, construct in CONSTRUCTS.items() if allowed(name)]
    regions = [region for region in of_kind(Region) if allowed(region.name)]
    forms = [Form(f"{each.name} {number}", make) for each in regions for number, make in enumerate(each.forms)]
    letters = [Letter(name, shapes[name]) for name in chosen if OPS[name].fits(()) or OPS[name].fits(("backward",))]
    letters += [Letter(filler, form=form) for form in forms for filler in (FILLER, None) if _takes(form, filler)]
    for place, family in (pair for construct in constructs for pair in construct.callers_ops):
        theirs = [name for name in chosen if FAMILY_OF[name] == family and OPS[name].fits((place,))]
        letters += [Letter(name, shapes[name], place=place) for name in theirs]
    departures = [
        Departure(each.name, each.departures, each.departures_per_value) for each in constructs if each.departures
    ]
    departures += [_added(each) for each in constructs if each.add and not each.departures]
    singles = [Letter(name, shape) for name, shape in shapes.items() if name not in chosen]
    return Alphabet(tuple(letters), tuple(forms), (*PLAIN_DEPARTURES, *departures), tuple(singles))


def _takes(form: Form, filler: str | None) -> bool:
    return bool(filler) or form.make(Body((), "x1", "x1", {"x1": _SHAPES[0]})) is not None
