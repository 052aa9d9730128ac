"""Long dimensions are generated around each threshold, meet the ops that matter, and shrink to the threshold."""

import numpy as np
import pytest
import torch
from builders import call, program

from gradsift.harness.minimize.reducer import Reducer
from gradsift.harness.under_test.noise import RoundingNoise
from gradsift.oracles.judge.compare import NOISE_RUNS, SLACK
from gradsift.strategies.constructs.declared.lengths import THRESHOLDS
from gradsift.strategies.constructs.registry import features
from gradsift.strategies.generate.seeded import generated_from
from gradsift.strategies.generate.swarm import Selection
from gradsift.strategies.generate.whole_program import generate_program
from gradsift.strategies.ir.program import SMALL, Input
from gradsift.strategies.ir.steps import calls
from gradsift.strategies.ops import FAMILY_OF
from gradsift.strategies.tracing.validate import trace


def short_programs(count, focus=(), exclude=()):
    strategy = generate_program(6, Selection(focus, exclude), percent_more=45, percent_rated=0)
    return list(filter(None, (generated_from(strategy, 0, index) for index in range(count))))


def held(each):
    return features(each, trace(each))


def families_on_large_operands(each):
    sizes = {name: Input("x1", value.shape).size for name, value in trace(each).values.items()}
    return {FAMILY_OF[step.op] for step in calls(each.steps) if sizes[step.args[0]] > SMALL}


def test_lengths_lie_on_both_sides_of_each_threshold_and_meet_layers_layouts_and_float32():
    tiled, long = short_programs(50, ("tiled",)), short_programs(50, ("long_dim",))
    lengths = {length for each in (*tiled, *long) for spec in each.inputs for length in spec.shape}
    for threshold in THRESHOLDS:
        assert lengths & {threshold - 1, threshold} and lengths & set(range(threshold + 1, threshold + 6)), threshold
    for programs in (tiled, long):
        assert {"matmul", "norm", "reduction"} <= set().union(*map(families_on_large_operands, programs))
        assert {"float32", "strided", "transposed", "channels_last"} <= set().union(*map(held, programs))
    assert {"padding", "indexing"} <= set().union(*map(families_on_large_operands, tiled))


def test_short_programs_have_long_dimensions_unasked():
    assert sum("tiled" in held(each) for each in short_programs(60)) >= 3


@pytest.mark.parametrize(("excluded", "left"), [("tiled", "long_dim"), ("long_dim", "tiled")])
def test_one_way_to_be_large_can_be_excluded(excluded, left):
    found = [held(each) for each in short_programs(20, ("large",), (excluded,))]
    assert sum(left in each for each in found) > 15 and not any(excluded in each for each in found)


# Its second operand is longer by the padding, and its index and slice reach the end of a dimension.
PADDED = program(
    call("t1 = pad x1", before=1, after=1, value=2),
    call("t2 = matmul t1 x2"),
    call("t3 = index t2", dim=0, index=(65, 3)),
    call("t4 = narrow t3", dim=1, start=30, size=36),
    outputs="t4",
    inputs=(Input("x1", (66, 66)), Input("x2", (68, 66), seed=1)),
)


@pytest.mark.parametrize("least", [9, 21, 26, 33])
def test_a_length_shrinks_to_what_the_bug_needs_and_the_others_further(least):
    asked = []

    def shows(candidate):
        asked.append(candidate)
        has_steps = [step.args[0] for step in calls(candidate.steps)] == ["x1", "t1", "t2", "t3"]
        return has_steps and len(shape := candidate.inputs[0].shape) == 2 and shape[1] >= least

    assert Reducer(shows).reduce(PADDED).inputs[0].shape == (2, least)
    assert len(asked) < 150


def test_a_long_dimension_shrinks_to_its_threshold():
    model = program(call("t1 = sum x1", dim=1, keepdim=False), outputs="t1", shape=(3, 9011))
    assert Reducer(lambda each: max(each.inputs[0].shape, default=0) > 1024).reduce(model).inputs[0].shape == (1025,)


@pytest.mark.parametrize("count", [300, 1024, 4096])
def test_noise_covers_equal_terms_added_in_a_row_and_not_one_term_lost(count):
    def noisy_sum(sample):
        with RoundingNoise(torch.float32, sample):
            return float(torch.ones(count, dtype=torch.float64).sum())

    allowed = SLACK * max(abs(noisy_sum(sample) / count - 1) for sample in range(NOISE_RUNS))
    terms = np.linspace(0.5, 2, 301, dtype=np.float32)
    in_a_row = np.tile(terms, (count, 1)).cumsum(0)[-1]
    assert abs(in_a_row / (terms.astype(float) * count) - 1).max() < allowed < 1 / count
