"""Takes a difference from the whole call down to a submodule, a few ops and a cause, for as long as time allows."""

import contextlib
import linecache
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import replace

import torch

from ..run.processes import cpu_seconds
from ..triage.known import Entry
from . import causes
from .attempts import Case
from .checking import Differs
from .diagnosis import Diagnosis
from .judging import Difference
from .probing import Probe, Shown
from .reach import TORCH_FOLDER
from .report import title_of
from .shrinking import repro
from .shrinking.graph import Graph
from .shrinking.own_code import of_own_code
from .shrinking.reducing import Reducer
from .submodules import Submodule, narrowing

# The shares of the time by which the submodule, and then the graph, must be done with.
_FOR_SUBMODULE, _FOR_GRAPH = 0.3, 0.65
_MOST_LINES = 8

# Is told what comes next, and what is known so far.
Listener = Callable[[str, Diagnosis], None]


def first_diagnosis(subject: str, occasion: str, case: Case, difference: Difference) -> Diagnosis:
    settings, top = case.settings, case.settings.top
    source = [f"torch.compile({', '.join(filter(None, ['model', settings.arguments()]))})", *settings.config_lines()]
    occasion = f"{occasion} of {subject}{case.judge.backward}{case.call.variant}"
    where = case.call.snapshot.device, settings.pipeline, top.own, top.compiled_autograd
    return Diagnosis(subject, occasion, difference, *where, source)


class Diagnosing:
    def __init__(self, found: Differs, subject: str, occasion: str, seconds: float, listener: Listener) -> None:
        first = found.attempt.judgement.wrong[0]
        self._whole = self._smallest = Shown(found.case, found.attempt, first)
        self._probe, self._listener = Probe(first.symptom), listener
        self._start, self._seconds, self._cpu_at_start = time.monotonic(), seconds, cpu_seconds()
        self._submodule: Submodule | None = None
        self.diagnosis = first_diagnosis(subject, occasion, found.case, first)
        self.diagnosis.rows = found.attempt.judgement.rows

    def run(self) -> Diagnosis:
        try:
            self._next("finding the stage", _FOR_SUBMODULE)
            self._simplify()
            cheap = self._smallest
            self._narrow()
            self._find_stage()
            part = self._smallest
            if self._seconds:
                self._shrink()
            self._confirm()
            if self._seconds and self.diagnosis.is_confirmed:
                self._explain(cheap.case, part.case)
        except Exception as error:
            # The difference stands, whatever went wrong in explaining it.
            traceback.print_exc()
            cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
            self.diagnosis.notes.append(f"The diagnosis stopped early, on {cause}")
        finally:
            torch.compiler.reset()
        return self.diagnosis

    def _next(self, doing: str, share: float) -> None:
        self._probe.deadline = self._start + share * self._seconds
        self._listener(doing, self.diagnosis)

    def _adopt_first(self, cases: Iterable[Case]) -> bool:
        shown = next(filter(None, map(self._probe.shows, cases)), None)
        self._smallest = shown or self._smallest
        return shown is not None

    def _simplify(self) -> None:
        """Without the earlier calls, the caches and Inductor, where it shows so."""
        case = self._whole.case
        alone = replace(case, history=(), settings=replace(case.settings, caches=False))
        cheap = [each for each in alone.settings.stages()[:-1] if each.top.backend == "aot_eager" and not each.top.own]
        if self._adopt_first(map(alone.under, cheap)):
            return
        if not case.history:
            # To compile the whole again would prove no more than a part of it will.
            self._smallest = replace(self._whole, case=alone)
            return
        dynamic = [alone.settings.with_options(dynamic=True)] if alone.settings.options.get("dynamic") is None else []
        if not self._adopt_first([alone, *map(alone.under, dynamic)]):
            self._adopt_first([replace(alone, history=case.history)])
            self.diagnosis.notes.append("It shows only after the earlier calls.")

    def _narrow(self) -> None:
        if self._smallest.case.history or self._probe.is_late:
            return
        self._next("looking for the submodule", _FOR_SUBMODULE)
        for submodule, shown in narrowing(self._probe, self._smallest):
            self._submodule, self._smallest = submodule, shown
            self.diagnosis.module = self._submodule.path
            self.diagnosis.module_class = type(self._submodule.module).__name__
            self.diagnosis.lines = _source_lines([self._submodule.called_at])
            self._next(f"looking inside {self._submodule.path}", _FOR_SUBMODULE)
        if self._probe.is_late:
            self.diagnosis.notes.append("Time ran out in the search for a smaller submodule.")

    def _find_stage(self) -> None:
        self._smallest, self.diagnosis.stages = causes.at_cheapest_stage(self._probe, self._smallest)
        top = self._smallest.case.settings.top
        self.diagnosis.stage, self.diagnosis.needs_compiled_autograd = top.stage, top.compiled_autograd

    def _shrink(self) -> None:
        part, diagnosis = self._smallest, self.diagnosis
        if part.case.history:
            return
        self._next("shrinking the graph", _FOR_GRAPH)
        reducer = Reducer(self._probe, part)
        if reducer.start():
            diagnosis.fully_shrunk = reducer.reduce()
            self._next("running the repro", float("inf"))
            if not diagnosis.fully_shrunk:
                diagnosis.notes.append("Time ran out in shrinking, so the repro may hold more than the bug needs.")
                reducer.make_numbers_up()
            assert reducer.graph
            self._smallest = reducer.shown
            self._take_graph(reducer.graph)
        if not diagnosis.files:
            self._next("writing a repro of your own code", float("inf"))
            self._take_own_code(part)
        diagnosis.cpu_seconds_to_repro = cpu_seconds() - self._cpu_at_start

    def _take_graph(self, graph: Graph) -> None:
        diagnosis = self.diagnosis
        diagnosis.steps = len(graph.steps)
        diagnosis.lines = _source_lines(op.where for op in graph.steps) | diagnosis.lines
        files = repro.of_graph(graph, self._smallest, title_of(diagnosis))
        if repro.shows_it(files):
            diagnosis.files = files
            if not all(each.made_by for each in graph.inputs.values()):
                where = f"in {repro.DATA} beside it" if graph.saved else "in its text"
                diagnosis.notes.append(f"The bug needs some of your own numbers, which the repro holds {where}.")

    def _take_own_code(self, part: Shown) -> None:
        # With the definitions that it needs of other libraries, or else with imports of them.
        for copies_libraries in (True, False):
            written = of_own_code(part, title_of(self.diagnosis), copies_libraries)
            if written and (copies_libraries or written[1]) and repro.shows_it(written[0]):
                self.diagnosis.files, packages = written
                needs = f" It also needs {', '.join(sorted(packages))}." if packages else ""
                self.diagnosis.notes.append(
                    "No captured graph shows it alone, so the repro holds your own definitions, "
                    f"and your own objects and numbers in {repro.DATA} beside it.{needs}"
                )
                return

    def _confirm(self) -> None:
        """What has shown only once may have come of something else."""
        if self._smallest.attempt is self._whole.attempt and not self.diagnosis.files:
            self._next("running it again", 1)
            again = (self._smallest.case, self._whole.case, self._whole.case)
            self.diagnosis.is_confirmed = self._adopt_first(again)

    def _explain(self, cheap: Case, part: Case) -> None:
        """`cheap` is the whole call, and `part` the smallest submodule before its graph was cut."""
        diagnosis, probe, small = self.diagnosis, self._probe, self._smallest
        with contextlib.suppress(TimeoutError):
            self._next("trying the cures of known bugs", 1)
            entry = causes.known_cause(probe, small.case)
            # A cut may have led to a second bug.
            if not entry and part is not small.case and (entry := causes.known_cause(probe, part)):
                diagnosis.notes.append("That cure does not mend the shrunk repro, which may show a second bug.")
            if entry:
                self._name_known_bug(entry, cheap)
            self._next("trying ways round it", 1)
            diagnosis.workaround = causes.workaround(probe, self._whole.case, small, self._submodule)
            self._next("looking for the pass or lowering at fault", 1)
            diagnosis.culprit = causes.culprit_of(probe, small)
        if probe.is_late:
            diagnosis.notes.append("Time ran out in the search for its cause and a way round.")

    def _name_known_bug(self, entry: Entry, cheap: Case) -> None:
        diagnosis = self.diagnosis
        diagnosis.known_as, diagnosis.known_title, diagnosis.upstream = entry.name, entry.title, entry.upstream or None
        if cheap is not self._smallest.case and not causes.is_cured_by(self._probe, cheap, [entry]):
            diagnosis.notes.append(
                "That cure mends the smallest case, but not your whole call, which may have two bugs."
            )


def _source_lines(places: Iterable[str]) -> dict[str, str]:
    texts = {}
    for place in dict.fromkeys(place for place in places if place and not place.startswith(TORCH_FOLDER)):
        path, _, number = place.rpartition(":")
        texts[place] = linecache.getline(path, int(number)).strip()
    return dict([(place, text) for place, text in texts.items() if text][:_MOST_LINES])
