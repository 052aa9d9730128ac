"""Every declared construct by its name, which of them conflict, and which of them a program holds."""

import difflib
import functools
import importlib
import pkgutil
from collections import defaultdict
from dataclasses import replace
from typing import TypeVar

from ..ir.edits import with_actions, with_schedule
from ..ir.facts import Facts
from ..ir.program import Program
from ..ops import FAMILIES, FAMILY_OF, OPS
from ..ops.op import Op
from . import declared
from .construct import Action, BackwardPass, Construct, EarlierCall, Property, With, features_of_steps
from .declared.backward_passes import PLAIN_BACKWARD

T = TypeVar("T", bound=Construct)

CONSTRUCTS: dict[str, Construct] = {}
# For each of a pair, by the other's name, the reason.
CONFLICTS: dict[str, dict[str, str]] = defaultdict(dict)
MODULES = [
    importlib.import_module(found.name)
    for found in pkgutil.walk_packages(declared.__path__, f"{declared.__name__}.")
    if not found.ispkg
]


@functools.cache
def _having(properties: tuple[Property, ...]) -> frozenset[str]:
    return frozenset(name for name, each in CONSTRUCTS.items() if not set(properties).isdisjoint(each.properties))


def register(construct: Construct) -> None:
    _having.cache_clear()
    if CONSTRUCTS.setdefault(construct.name, construct) is not construct:
        raise ValueError(f"{construct.name} is declared twice")
    conflicts = {other: reason for reason, others in construct.conflicts.items() for other in others}
    if group := construct.group:
        rivals = [other.name for other in CONSTRUCTS.values() if other.group == group and other is not construct]
        conflicts |= dict.fromkeys(rivals, f"a program has only one of the {group}")
    if construct.only_families is not None:
        others = [family for family in FAMILIES if family not in construct.only_families]
        conflicts |= dict.fromkeys(others, f"{construct.name} is generated with only some families of ops")
    if isinstance(construct, Action) and construct.around_backward:
        passes = (each for module in MODULES for each in module.CONSTRUCTS if isinstance(each, BackwardPass))
        conflicts |= {each.name: "the model runs the backward pass itself" for each in passes if each.in_model}
    for other, reason in conflicts.items():
        CONFLICTS[construct.name][other] = CONFLICTS[other][construct.name] = reason


def register_op(op: Op) -> None:
    """As a construct named `op:NAME`, which a file of declarations may have begun."""
    name = f"op:{op.name}"
    begun, lacks = CONSTRUCTS.pop(name, Construct(name)), op.lacks.split()
    pipelines = [*begun.not_on_pipelines, *(each for each in lacks if each == "torchscript")]
    conflicts = {**begun.conflicts, "eager PyTorch cannot run the op so": [x for x in lacks if x not in pipelines]}
    register(replace(begun, variant_of=FAMILY_OF[op.name], conflicts=conflicts, not_on_pipelines=pipelines))


def _register_all() -> None:
    for module in MODULES:
        for construct in module.CONSTRUCTS:
            register(construct)
    for op in OPS.values():
        register_op(op)
    for each in CONSTRUCTS.values():
        mentioned = {*CONFLICTS[each.name], *each.needs, *each.companions, *(each.only_families or ())}
        if unknown := mentioned - CONSTRUCTS.keys():
            raise ValueError(f"the declaration of {each.name} names {min(unknown)}, which is no construct")


_register_all()


def of_kind(kind: type[T]) -> list[T]:
    return [construct for construct in CONSTRUCTS.values() if isinstance(construct, kind)]


def having(*properties: Property) -> set[str]:
    """The names of the constructs with any of these."""
    return set(_having(properties))


def with_needs(name: str) -> list[str]:
    return [name, *(deeper for need in CONSTRUCTS[name].needs for deeper in with_needs(need))]


def resolve(name: str) -> str:
    """A name as a user types it. An op that shares its name with a construct is `op:NAME`."""
    for candidate in (name, f"op:{name}"):
        if candidate in CONSTRUCTS:
            return candidate
    close = difflib.get_close_matches(name, [*CONSTRUCTS, *OPS], 1)
    raise ValueError(f"there is no construct or op named {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))


def features(program: Program, facts: Facts) -> set[str]:
    """The names of the constructs that a program holds."""
    present = [each for each in CONSTRUCTS.values() if each.present and each.present(program, facts)]
    found = features_of_steps(program.steps) | {each.name for each in present}
    incidental = (each.name for each in present if "incidental" in each.properties)
    return found - {name for name in incidental if found.intersection(CONFLICTS[name])}


def held_by(program: Program, facts: Facts) -> list[Construct]:
    """Their declarations, in the order of the registry."""
    found = features(program, facts)
    return [construct for name, construct in CONSTRUCTS.items() if name in found]


def actions(program: Program, kind: type[T] = Action) -> list[T]:
    return [construct for name in program.schedule.actions if isinstance(construct := CONSTRUCTS[name], kind)]


def allows_gradients(block: str) -> bool:
    construct = CONSTRUCTS.get(block)
    return not isinstance(construct, With) or construct.grad_enabled


def backward_pass(program: Program) -> BackwardPass:
    return next(iter(actions(program, BackwardPass)), PLAIN_BACKWARD)


def earlier_call(program: Program) -> Program | None:
    """The program that the caller runs first, on other tensors, if there is one."""
    for earlier in actions(program, EarlierCall):
        alone = with_actions(program, set(program.schedule.actions) - {earlier.name})
        return earlier.vary(with_schedule(alone, overwritten=None))
    return None
