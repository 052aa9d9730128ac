"""Leads from a function of the compiler, or from an op, back to the ops that may reach it.

It goes by the names that code mentions and runs nothing, so it is a guess, which a compile then confirms.
"""

import functools
import types
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from . import compiler_parts
from .line_tracing import Memoized, real_path
from .source_lines import nested

# Wrappers count, of which a decomposition may have four.
_MAX_CALLS = 8
# The op's own decomposition may lie under so many wrappers and helpers.
_MAX_CALLS_TO_OP = 5
_MAX_TIERS = 3


def _functions_in(values: Iterable[Any], names: Collection[str]) -> Iterator[types.FunctionType]:
    """Of a module or a class, only the members with these names."""
    for value in values:
        kind = type(value)
        if kind is types.FunctionType:
            yield value
        elif kind is functools.partial:
            yield from _functions_in([value.func, *value.args, *value.keywords.values()], ())
        elif kind in (staticmethod, classmethod, types.MethodType):
            yield from _functions_in([value.__func__], ())
        elif kind is Memoized:
            yield from _functions_in([value.__wrapped__], ())
        elif names and issubclass(kind, (types.ModuleType, type)):
            members = [vars(value)[name] for name in names if name in vars(value)]
            # As in `ir.Reduction.create`.
            is_module = not issubclass(kind, type)
            yield from _functions_in([each for each in members if is_module and issubclass(type(each), type)], names)
            yield from _functions_in(members, ())


def _closed_over(function: types.FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            continue


class CallGraph:
    def __init__(self) -> None:
        self._callers: dict[Any, list[Any]] = defaultdict(list)
        # By the file and the first line of code that they hold, and by a name that they mention.
        self._holding: dict[tuple[str, int], list[Any]] = defaultdict(list)
        self._mentioning: dict[str, list[Any]] = defaultdict(list)
        # The ops that a function is registered for, and those of them that Inductor decomposes with it.
        self._ops: dict[Any, set[str]] = defaultdict(set)
        self._decomposed: dict[Any, set[str]] = defaultdict(set)
        decompositions = [(str(op), each) for op, each in compiler_parts.decompositions().items()]
        for ops, entries in ((self._ops, compiler_parts.registered()), (self._decomposed, decompositions)):
            for op, entry in entries:
                for function in _functions_in([entry], ()):
                    ops[function].add(op)
        seen, frontier = set(self._ops), set(self._ops)
        for _ in range(_MAX_CALLS + 1):
            frontier = {callee for function in frontier for callee in self._add(function)} - seen
            seen |= frontier

    def _add(self, function: types.FunctionType) -> set[types.FunctionType]:
        codes = list(nested(function.__code__))
        names = {name for code in codes for name in code.co_names}
        for code in codes:
            self._holding[real_path(code.co_filename), code.co_firstlineno].append(function)
        for name in names:
            self._mentioning[name].append(function)
        used = [*_closed_over(function), *(function.__globals__.get(name) for name in names)]
        callees = set(_functions_in(used, names))
        for callee in callees:
            self._callers[callee].append(function)
        return callees

    def _tiers(self, functions: Iterable[Any], ops: dict[Any, set[str]], calls: int) -> Iterator[set[str]]:
        frontier = set(functions)
        seen = set(frontier)
        for _ in range(calls + 1):
            yield {op for function in frontier for op in ops.get(function, ())}
            frontier = {caller for function in frontier for caller in self._callers[function]} - seen
            seen |= frontier

    def _decomposed_into(self, ops: Iterable[str]) -> set[str]:
        functions = [function for op in ops for function in self._mentioning[op.split(".")[1]]]
        return set().union(*_nearest(self._tiers(functions, self._decomposed, _MAX_CALLS_TO_OP)))

    def _with_sources(self, tiers: list[set[str]]) -> list[list[str]]:
        """After them, the ops that decompose into the nearest, and those that decompose into these."""
        sources = self._decomposed_into(tiers[0]) if tiers else set()
        every = [*tiers[:1], sources, *tiers[1:], self._decomposed_into(sources)]
        return [sorted(tier) for at, each in enumerate(every) if (tier := each.difference(*every[:at]))]

    def ops_for_op(self, name: str) -> list[list[str]]:
        """In tiers, the nearest first."""
        return self._with_sources([{name}])

    def ops_for_lines(self, path: str, lines: range) -> list[list[str]]:
        """The same for the function that has these lines."""
        functions = [function for line in lines for function in self._holding.get((path, line), ())]
        return self._with_sources(_nearest(self._tiers(functions, self._ops, _MAX_CALLS)))


def _nearest(tiers: Iterable[set[str]]) -> list[set[str]]:
    return [tier for tier in tiers if tier][:_MAX_TIERS]
