"""Where the programs of `gradsift fuzz` come from."""

import itertools
import random
import statistics
from collections import Counter

import pytest
from builders import chain

from gradsift.harness.campaign.options import reproducers_of
from gradsift.harness.store.known_file import load
from gradsift.strategies.constructs.registry import features
from gradsift.strategies.generate.schedule import (
    are_compatible,
    constructs_in_turn,
    ops_in_turn,
    pair_in_turn,
    scheduled_constructs,
)
from gradsift.strategies.generate.swarm import EVERYTHING, Selection
from gradsift.strategies.ir.program import count_steps
from gradsift.strategies.ops import ARITHMETIC, LAYERS
from gradsift.strategies.sources.mix import SHARES, Mix, source_of
from gradsift.strategies.sources.variation import varied
from gradsift.strategies.sweep.alphabet import alphabet_of
from gradsift.strategies.tracing.validate import is_valid, trace

REPRODUCERS = reproducers_of(load(None))
ROUND = sum(SHARES.values())


@pytest.fixture(scope="module")
def mixed():
    return [Mix(7, EVERYTHING, REPRODUCERS).at(index) for index in range(10 * ROUND)]


def held(each):
    return features(each, trace(each))


def test_each_source_has_its_share_and_most_programs_are_short(mixed):
    assert Counter(source for source, _ in mixed) == {source: 10 * share for source, share in SHARES.items()}
    assert all(is_valid(each) for _, each in mixed) and len({each.to_json() for _, each in mixed}) == len(mixed)
    assert statistics.median(count_steps(each) for source, each in mixed if source != "tables") <= 7
    assert statistics.mean(count_steps(each) for source, each in mixed if source == "long") >= 12


def test_a_program_depends_only_on_the_seed_and_its_index(mixed):
    assert [Mix(7, EVERYTHING, REPRODUCERS).at(index) for index in reversed(range(ROUND))] == mixed[:ROUND][::-1]
    assert Mix(8, EVERYTHING, REPRODUCERS).at(0) != mixed[0]


def test_programs_hold_the_constructs_and_ops_whose_turn_it_is(mixed):
    kept = Counter()
    for index, (source, each) in enumerate(mixed):
        turn = source_of(7, index)[1]
        due = {"constructs": constructs_in_turn(7, turn, ()), "ops": [f"op:{op}" for op in ops_in_turn(7, turn)]}
        kept.update((source, name in held(each)) for name in due.get(source, ()))
    assert all(kept[source, True] > 9 * kept[source, False] for source in ("constructs", "ops"))
    assert set(scheduled_constructs(())) <= set().union(*(held(each) for _, each in mixed))


def test_every_op_and_every_compatible_pair_gets_a_turn():
    names = scheduled_constructs(())
    turns = {frozenset(pair_in_turn(0, turn, ())) for turn in range(len(names) ** 2)}
    pairs = {frozenset(pair) for pair in itertools.combinations(names, 2) if are_compatible(*pair)}
    assert {turn for turn in turns if len(turn) == 2} == pairs
    ops = {op.name for family in (*ARITHMETIC.values(), *LAYERS.values()) for op in family}
    assert ops <= {name for turn in range(70) for name in ops_in_turn(0, turn)}


def test_a_selection_holds_in_every_source():
    without = Mix(0, Selection(exclude=("view", "function", "float32")), REPRODUCERS)
    assert all(
        held(without.at(index).program).isdisjoint(["view", "function", "float32"]) for index in range(2 * ROUND)
    )
    focused = Mix(0, Selection(focus=("checkpoint",)), REPRODUCERS)
    assert sum("checkpoint" in held(focused.at(index).program) for index in range(2 * ROUND)) >= 2 * ROUND - 2


def test_without_known_findings_nothing_is_varied():
    assert "variation" not in {Mix(0, EVERYTHING).at(index).source for index in range(ROUND)}


def test_variations_stay_near_their_reproducer_and_differ_in_many_ways():
    original, stream = chain("sin", "neg"), random.Random(0)
    variations = list(filter(None, (varied(original, alphabet_of(EVERYTHING), stream) for _ in range(60))))
    assert all(each != original and is_valid(each) and count_steps(each) <= 12 for each in variations)
    assert {"function", "write", "view"} <= set().union(*map(held, variations))
    assert len({each.to_json() for each in variations}) > 50
