"""A worker's part in aiming: it watches its programs, credits the checked ones, and keeps its searches up to date."""

from collections.abc import Callable, Sequence

from ...strategies.generate.swarm import Selection
from ...strategies.ir.program import Program
from ..aim.search import Choice, Lead, Search
from ..aim.sites import Aim
from ..aim.watch import Watcher
from ..run.checker import Case, Checker
from ..run.compiler_settings import set_up_for
from ..run.marks import Mark
from ..run.pipelines import Pipeline
from ..run.widening import Check
from ..store import tally
from ..store.summary import Outcome
from .options import Options


def _counts(outcome: Outcome) -> bool:
    """A mismatch that fails no run could be hiding one that should."""
    is_excused = any(bug.status in ("known", "preexisting", "flaky") for bug in outcome.hits.values())
    return tally.is_proof(outcome.counted) and not (is_excused or outcome.pending)


class Aiming:
    def __init__(self, options: Options, checker: Checker, prober: Checker) -> None:
        """Probes have another process than checks, whose lines they could otherwise hide by filling a cache."""
        self._options, self._checker, self._prober = options, checker, prober
        self._searches: dict[Pipeline, Search] = {}
        # Those of this worker and of the others.
        self._leads: dict[tuple[str, bool], Lead] = {}
        self._aim_at(Aim())

    def _aim_at(self, aim: Aim) -> None:
        self._aim = aim
        self._watcher = Watcher(self._options.selection.focus, self._options.request, aim, self._checker.launcher)
        self._checker.watch = self._watcher.watch

    def take(self, aim: Aim, leads: Sequence[Lead] = ()) -> None:
        """What the campaign has located, and what its workers have found."""
        if aim.sites and not self._aim.sites:
            self._aim_at(aim)
        for lead in self._remember(leads):
            for search in self._searches.values():
                search.note(lead)

    def _remember(self, leads: Sequence[Lead]) -> list[Lead]:
        """Returns the new ones."""
        new = {key: lead for lead in leads if (key := (lead.program.to_json(), lead.counts)) not in self._leads}
        self._leads |= new
        return list(new.values())

    def marks_of(self, checks: Sequence[Check]) -> frozenset[Mark]:
        """Of one program's first checks, which had no cure on. If it was checked, only of those that were."""
        marks: set[Mark] = set()
        for case, verdict, _ in checks:
            if verdict.checked or not checks[0].verdict.checked:
                marks |= self._checker.marks(case)
                if (own := case.config.own) and (verdict.compiled_autograd or set_up_for(*case).forward == own):
                    marks.add(f"backend:{own}")
        return frozenset(marks)

    def credit(self, outcome: Outcome) -> None:
        """Once its mismatches are accounted for."""
        if _counts(outcome):
            outcome.exercised, outcome.lines = self._watcher.credit({*outcome.marks, *outcome.constructs})
        elif self._watcher.awaits_any(outcome.marks):
            # It may have filled a cache, after which no program that does count would run those lines.
            self._checker.restart()

    def choose(
        self,
        seed: int,
        index: int,
        pipeline: Pipeline,
        selection: Selection,
        case: Callable[..., Case],
        deadline: float,
    ) -> Choice:
        if pipeline not in self._searches:
            self._searches[pipeline] = Search(self._aim.sites, seed, selection)
            for lead in self._leads.values():
                self._searches[pipeline].note(lead)

        def probe(program: Program) -> frozenset[Mark] | None:
            return self._prober.probe(self._watcher.cheapest(case(program, pipeline)), self._watcher.watch)

        return self._searches[pipeline].choose(index, probe, deadline)

    def learn(self, pipeline: Pipeline, choice: Choice, outcome: Outcome) -> None:
        """From the check of a chosen program."""
        search = self._searches[pipeline]
        if choice.lead:
            search.note(choice.lead._replace(marks=outcome.marks, counts=_counts(outcome)), choice.source)
        outcome.source, outcome.probes, outcome.leads = choice.source, choice.probes, self._remember(search.leads)
