"""Cuts out of a program the piece that is like a minimal one, without compiling."""

import functools

from ...strategies.ir.program import Program, count_steps
from ...strategies.ir.steps import calls
from ...strategies.removal import pruned
from ...strategies.tracing.validate import trace
from .passes import SAVING_STAND_INS, STAND_INS, STEPS
from .patterns import Pattern, matches, pattern_of, sites
from .reducer import Reducer

# In a minimal program these stand for any op of their kind.
_FILLERS = {plain for (plain, _), _ in STAND_INS} - SAVING_STAND_INS


def pattern_of_minimal(minimal: Program) -> Pattern:
    facts, ops = trace(minimal), {call.op for call in calls(minimal.steps)}
    return pattern_of(minimal, facts, ops - _FILLERS) or pattern_of(minimal, facts, ops)


def likeness(minimal: Program, program: Program) -> float:
    """The share of what is unusual in the minimal program that the other has somewhere."""
    needs = _unusual_traits(minimal.to_json())
    return len(needs & _all_traits(program.to_json())) / len(needs) if needs else 1


@functools.cache
def _unusual_traits(stored: str) -> frozenset[str]:
    return frozenset(trait for site in pattern_of_minimal(Program.from_json(stored)) for trait in site.split())


@functools.lru_cache(maxsize=8)
def _all_traits(stored: str) -> frozenset[str]:
    program = Program.from_json(stored)
    return frozenset(trait for site in sites(program, trace(program)) for trait in site.traits)


def holds(program: Program, minimal: Program) -> bool:
    """Whether it has all that is unusual in the minimal program, connected or not."""
    return matches(pattern_of_minimal(minimal), sites(program, trace(program)))


def piece_like(minimal: Program, program: Program) -> Program | None:
    """As few of the program's steps as it has that have all that, with their own shapes, options and connections."""
    pattern, all_live = pattern_of_minimal(minimal), pruned(minimal) == minimal

    def is_like(piece: Program) -> bool:
        if count_steps(piece) < count_steps(minimal) or (all_live and pruned(piece) != piece):
            return False
        has_flags = set(minimal.settings.flags) <= set(piece.settings.flags)
        return has_flags and matches(pattern, sites(piece, trace(piece)))

    return Reducer(is_like).reduce(program, STEPS) if holds(program, minimal) else None
