"""Applies Inductor's decompositions as eager code runs, so that they are tested without a partitioner."""

from typing import Any

from .torch_internals import DispatchMode, decompositions, returns_alias


class Decomposing(DispatchMode):
    def __init__(self, met: list[str]) -> None:
        super().__init__()
        self._table, self._met = decompositions(), met
        self._active: list[Any] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = NotImplemented
        # A view or a write would lose its aliasing, and some decompositions come back to their own op.
        if op in self._table and op not in self._active and not returns_alias(op):
            self._met.append(f"decomposition:{op}")
            self._active.append(op)
            with self:
                result = self._table[op](*args, **(kwargs or {}))
            self._active.pop()
        return op(*args, **(kwargs or {})) if result is NotImplemented else result
