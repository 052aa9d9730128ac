"""Chooses the programs of an aimed run: it looks for those that reach a site, and then varies them."""

import functools
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...strategies.constructs.registry import features
from ...strategies.generate.schedule import pair_in_turn, scheduled_constructs
from ...strategies.generate.seeded import generated_from
from ...strategies.generate.swarm import Selection
from ...strategies.generate.whole_program import generate_program
from ...strategies.ir.program import Program
from ...strategies.sources.mix import Mix
from ...strategies.sources.variation import varied
from ...strategies.sweep.space import space_of
from ...strategies.tracing.validate import trace
from ..run.marks import Mark
from .candidates import selections_for
from .sites import Site

# The programs that are drawn and only compiled, at most, for each one that is checked.
_PROBES = 8
_LEADS_PER_GOAL = 4
# So many tries at a site go to the ops that its code leads back to, with nothing added.
_PLAIN_TRIES = 4
_DRAWS = 5


class Lead(NamedTuple):
    """A program that reached a site, or came near one."""

    program: Program
    # The way that it was generated, if by one selection.
    selection: Selection | None
    marks: frozenset[Mark] = frozenset()
    # Whether it was checked, so that its marks count as exercised.
    counts: bool = False


class Choice(NamedTuple):
    # The `source` that a summary counts it under.
    source: str
    lead: Lead | None
    probes: int


class Search:
    """One for each worker and pipeline. Its programs depend on what earlier ones reached."""

    def __init__(self, sites: Sequence[Site], seed: int, selection: Selection) -> None:
        self._sites, self._seed, self._selection = sites, seed, selection
        self._goals = frozenset().union(*(site.goals for site in sites))
        self._candidates = functools.cache(lambda at: list(filter(None, map(self._usable, sites[at].ops))))
        self.leads: list[Lead] = []
        # How many leads have each mark, and how many checked programs had each goal.
        self._seen, self._exercised = Counter[Mark](), Counter[Mark]()
        # The draws so far: by the name of a site, by its position, and by that and a tier of its candidates.
        self._visits, self._tries, self._turns = Counter[str](), Counter[int](), Counter[tuple[int, int]]()
        # Of the variations that were compiled, whether each reached a goal.
        self._variations: list[bool] = []

    def choose(self, index: int, probe: Callable[[Program], frozenset[Mark] | None], deadline: float) -> Choice:
        """The first draw that `probe` finds to reach what it was drawn for, or else the last."""
        stream = random.Random(f"{self._seed} aim {index}")
        unreached = [at for at, site in enumerate(self._sites) if not site.goals <= self._exercised.keys()]
        explores = bool(unreached) and (not self._exercised or stream.random() < 0.5)
        source, lead, probes = "aimed" if explores else "aimed_variation", None, 0
        wanted = self._goals - self._exercised.keys() if explores else self._goals
        for _ in range(_PROBES):
            if not (drawn := self._towards(unreached, stream) if explores else self._variation(stream)):
                continue
            lead = drawn
            # A probe costs a compile, which is wasted if nearly all draws hit.
            if time.time() > deadline or (not explores and self._variations[-10:].count(False) < 3):
                break
            marks, probes = probe(lead.program), probes + 1
            # A crash tells nothing of what was reached, and may be the very bug.
            if marks is None or wanted & marks:
                break
            self.note(lead._replace(marks=marks), source)
        return Choice(source, lead, probes)

    def note(self, lead: Lead, source: str = "") -> None:
        """Keeps it if it reached something that few others have. It may be another worker's."""
        goals = lead.marks & self._goals
        if source == "aimed_variation":
            self._variations.append(bool(goals))
        is_rare = lead.counts and any(self._exercised[goal] < _LEADS_PER_GOAL for goal in goals)
        if is_rare or not lead.marks <= self._seen.keys():
            self.leads.append(lead)
            self._seen.update(lead.marks)
        self._exercised.update(goals if lead.counts else ())

    def _usable(self, aten_ops: Sequence[str]) -> list[Selection]:
        return selections_for(aten_ops, self._selection)

    def _towards(self, unreached: Sequence[int], stream: random.Random) -> Lead | None:
        # Files and ops take turns, or one large file would have them all.
        name = min(
            dict.fromkeys(self._sites[at].name for at in unreached), key=lambda x: self._visits[x] + stream.random()
        )
        self._visits[name] += 1
        unreached = [at for at in unreached if self._sites[at].name == name]
        # A site that no op is known to lead to takes many tries, each of which serves every such site.
        at = min(unreached, key=lambda at: (self._tries[at] + stream.random()) * (1 if self._candidates(at) else 4))
        site, tiers, is_plain = self._sites[at], self._candidates(at), self._tries[at] < _PLAIN_TRIES
        self._tries[at] += 1
        marks = site.goals | site.nearby
        near = [lead for lead in self.leads if lead.marks & marks]
        ways = {"op": 6 * bool(tiers), "construct": 2 if tiers else 4, "near": 3 * bool(near), "any": 1 if tiers else 3}
        way = "op" if tiers and is_plain else stream.choices(list(ways), list(ways.values()))[0]
        if way == "near":
            # One that went where few others did has passed the most conditions.
            rarity = [max(1 / self._seen[mark] for mark in lead.marks & marks) ** 2 for lead in near]
            return self._varied(stream.choices(near, rarity)[0], site.constructs, stream)
        if way == "any":
            program = Mix(self._seed, self._selection).at(stream.randrange(10**6)).program
            return program and Lead(program, None)
        if way == "construct":
            # The partitioner and the scheduler have no choice to make in the shortest programs.
            selection = self._with_more(Selection(), site.constructs, stream)
            return self._drawn(selection, stream, percent_more=stream.choice([45, 45, 85]))
        tier = next((tier for tier in range(len(tiers)) if not self._turns[at, tier] or stream.random() < 0.6), 0)
        selection = tiers[tier][self._turns[at, tier] % len(tiers[tier])]
        self._turns[at, tier] += 1
        if is_plain or stream.random() < 0.6:
            return self._drawn(selection, stream, percent_more=0)
        return self._drawn(self._with_more(selection, site.constructs, stream), stream, percent_more=0)

    def _variation(self, stream: random.Random) -> Lead | None:
        goals = sorted(self._exercised, key=str)
        goal = stream.choices(goals, [1 / self._exercised[goal] for goal in goals])[0]
        hints = next(site.constructs for site in self._sites if goal in site.goals)
        return self._varied(stream.choice([x for x in self.leads if x.counts and goal in x.marks]), hints, stream)

    def _varied(self, lead: Lead, hints: Sequence[str], stream: random.Random) -> Lead | None:
        """An edit keeps its shapes and options, and a new draw of the same kind changes them."""
        own = self._selection
        if stream.random() < 0.35 and (program := varied(lead.program, space_of(own).alphabet, stream)):
            held = features(program, trace(program))
            if held.isdisjoint(own.exclude) and (held.intersection(own.focus) or not own.focus):
                return Lead(program, lead.selection)
        if (selection := lead.selection) is None:
            held = sorted(features(lead.program, trace(lead.program)).intersection(scheduled_constructs(own.exclude)))
            selection = Selection(scheduled_constructs=tuple(stream.sample(held, min(len(held), 4))))
        if stream.random() < 0.35:
            selection = self._with_more(selection, hints, stream)
        return self._drawn(selection, stream, percent_more=stream.choice([0, 45, 70]))

    def _with_more(self, selection: Selection, hints: Sequence[str], stream: random.Random) -> Selection:
        """With one or two further constructs: the likely ones, or any."""
        more = pair_in_turn(self._seed, stream.randrange(10**6), self._selection.exclude)[: stream.choice([1, 2])]
        if hints and stream.random() < 0.7:
            more = stream.choices(hints, [1 / rank for rank, _ in enumerate(hints, 1)], k=len(more))
        return replace(selection, scheduled_constructs=tuple(dict.fromkeys([*selection.scheduled_constructs, *more])))

    def _drawn(self, selection: Selection, stream: random.Random, percent_more: int) -> Lead | None:
        own = self._selection
        focus, exclude = tuple(dict.fromkeys([*selection.focus, *own.focus])), (*selection.exclude, *own.exclude)
        both = replace(selection, focus=focus, exclude=exclude, tables_of=own.tables_of, for_gpu=own.for_gpu)
        strategy = generate_program(6, both, percent_more, percent_rated=0)
        draws = (generated_from(strategy, self._seed, f"aim {stream.random()}") for _ in range(_DRAWS))
        return next((Lead(program, selection) for program in draws if program), None)
