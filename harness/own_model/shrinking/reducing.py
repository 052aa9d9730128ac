"""Tries the edits on a graph for as long as one keeps the difference."""

from collections.abc import Callable, Iterable
from typing import Any

from ..compiling import Settings
from ..probing import Probe, Shown
from . import edits
from .capturing import graphs_of
from .executing import call_of, values_of
from .graph import Graph


class Reducer:
    def __init__(self, probe: Probe, whole: Shown) -> None:
        self._probe, self._whole = probe, whole
        self._tried: set[str] = set()
        self._values: dict[str, Any] = {}
        # The smallest so far.
        self.graph: Graph | None = None
        self.shown = whole

    def start(self) -> bool:
        """Whether one of the captured graphs shows it alone."""
        for graph in graphs_of(self._whole.case):
            if self._probe.is_late:
                break
            values = values_of(graph)
            # Where no backward pass came, the check made its cotangents up too.
            if values and self._keeps(edits.with_cotangents(graph, values, () if graph.cotangents else graph.outputs)):
                return True
        return False

    def reduce(self) -> bool:
        """False if time ran out. The steps that make a repro short to read come before the ones that polish it."""
        self._first(lambda graph: self._without(graph, [i for i, op in enumerate(graph.ops) if op.is_callers]))
        self._remove_ops()
        self._repeat(edits.made_up)
        self._repeat(edits.smaller_sizes)
        before = self.graph
        self._repeat(edits.fewer_outputs)
        self._repeat(edits.plainer)
        if self.graph is not before:
            self._remove_ops()
            self._repeat(edits.made_up)
        self._drop_settings()
        return not self._probe.is_late

    def make_numbers_up(self) -> None:
        """One more try after time has run out, since a repro without the user's numbers is worth much."""
        self._first(lambda graph: list(edits.made_up(graph))[:1])

    def _without(self, graph: Graph, positions: Iterable[int]) -> Iterable[Graph]:
        return edits.without(graph, self._values, set(positions))

    def _remove_ops(self) -> None:
        """Runs of ops, halved in length down to one."""
        assert self.graph
        length = len(self.graph.ops)
        while length > 1:
            length = (min(length, len(self.graph.ops)) + 1) // 2
            end = len(self.graph.ops)
            while end > 0 and not self._probe.is_late:
                start = max(0, end - length)
                self._first(lambda graph, run=range(start, end): self._without(graph, run))
                end = min(start, len(self.graph.ops))

    def _first(self, edit: Callable[[Graph], Iterable[Graph]]) -> bool:
        assert self.graph
        return any(self._keeps(candidate) for candidate in edit(self.graph) if not self._probe.is_late)

    def _repeat(self, edit: Callable[[Graph], Iterable[Graph]]) -> None:
        while self._first(edit):
            pass

    def _drop_settings(self) -> None:
        for left_out in [name for name, _ in self.shown.case.settings.each_without_one()]:
            settings: Settings = dict(self.shown.case.settings.each_without_one())[left_out]
            if not self._probe.is_late:
                self.shown = self._probe.shows(self.shown.case.under(settings)) or self.shown

    def _keeps(self, graph: Graph) -> bool:
        if not graph.steps or (key := _key(graph)) in self._tried:
            return False
        self._tried.add(key)
        if (values := values_of(graph)) is None:
            return False
        graph = edits.with_cotangents(graph, values)
        self._tried.add(_key(graph))
        case = self._probe.case_of(call_of(graph, self._whole.case.call.use), self.shown.case.settings)
        if not (shown := case and self._probe.shows(case)):
            return False
        self.graph, self.shown, self._values = graph, shown, values
        return True


def _key(graph: Graph) -> str:
    saved = [(tuple(each.shape), each.dtype) for each in graph.saved.values()]
    return repr((graph.model(), graph.set_up(), saved, graph.cotangents, graph.contexts, graph.actions))
