"""Extreme numbers in one trial: the data, and the judge on made-up values."""

import numpy as np
import pytest
import torch
from builders import call, program
from msgspec.structs import replace

from gradsift.harness.minimize.reducer import Reducer
from gradsift.harness.under_test.noise import RoundingNoise
from gradsift.oracles.judge.judge import TIE, Evidence, judge
from gradsift.oracles.judge.observations import Observation
from gradsift.oracles.judge.verdict import Run, Tensor
from gradsift.oracles.render.listing import literal
from gradsift.strategies.ir.data import TRIALS, input_data
from gradsift.strategies.ir.program import Input

INF, NAN = np.inf, np.nan
IS_EXTREME = {"zeros": lambda x: x == 0, "huge": lambda x: abs(x) > 710, "infinities": np.isinf, "nans": np.isnan}


@pytest.mark.parametrize("extreme", IS_EXTREME)
@pytest.mark.parametrize("shape", [(), (2,), (5, 7)])
def test_one_trial_has_them_and_the_others_keep_their_numbers(extreme, shape):
    plain = Input("x1", shape, seed=3)
    first, second, third = (input_data(replace(plain, extreme=extreme), trial, False) for trial in range(TRIALS))
    assert (first == input_data(plain, 0, False)).all() and (third == input_data(plain, 2, False)).all()
    assert 0 < IS_EXTREME[extreme](second).sum() <= max(2, second.size * 0.6)
    assert np.array_equal(eval(literal(second), {"torch": torch}), second, equal_nan=True)


def test_pinned_numbers_stay():
    assert input_data(Input("x1", (2,), values=(1, 2), extreme="nans"), 1, False).tolist() == [1, 2]


def with_infinities(op):
    inputs = (Input("x1", (2,), extreme="infinities"), Input("x2", (2,), seed=1, extreme="infinities"))
    return program(call(f"t1 = {op} x1 x2"), outputs="t1", inputs=inputs)


def test_they_shrink_away_where_a_bug_does_not_need_them():
    needs_first = Reducer(lambda each: len(each.inputs) == 2 and bool(each.inputs[0].extreme))
    assert [spec.extreme for spec in needs_first.reduce(with_infinities("mul")).inputs] == ["infinities", None]


WATCHED = [
    Observation("out", "output", "forward", "out", "out"),
    Observation("x1 after the call", "state", "forward", "x1", None),
    Observation("grad", "gradient", "backward", "grad", "grad"),
]


def run(grad=1, out=1, given=1):
    values = (Tensor(np.array([number], float), "float64") for number in (out, given, grad))
    return Run({each.name: value for each, value in zip(WATCHED, values, strict=True)})


def verdict(compiled, eager=None, noisy=(), op="logaddexp", usual=1, independent=None):
    """The first three are of the trial with infinities, and `usual` is compiled code's gradient in the others."""
    eager = eager or run(given=-INF)
    references, noise = [run(), eager, run()], noisy or [eager] * 2
    plain = [run(independent)] * TRIALS if independent else ()
    runs = [run(usual), compiled, run(usual)]
    return judge(
        Evidence(
            with_infinities(op), WATCHED, [{}] * TRIALS, references, references, lambda *_: noise, runs, None, plain
        )
    )


def blamed(verdict):
    return [(each.observation.name, each.trial) for each in verdict.mismatches if not each.symptom.in_eager]


@pytest.mark.parametrize("gradient", [NAN, INF, 1.001])
def test_an_infinite_input_does_not_excuse_a_wrong_gradient(gradient):
    assert blamed(verdict(run(gradient, given=-INF))) == [("grad", 1)]


@pytest.mark.parametrize("eager", [run(out=INF), run(NAN)])
def test_nothing_is_defined_where_eager_is_not_finite_and_the_other_trials_still_count(eager):
    undefined = verdict(run(NAN, NAN), eager)
    assert undefined.checked and not (undefined.mismatches or undefined.needs_widening)
    assert blamed(verdict(run(NAN, NAN), eager, usual=2)) == [("grad", 0), ("grad", 2)]


def test_rounding_that_overflows_excuses_a_nan_but_another_formula_does_not():
    assert not verdict(run(NAN), noisy=[run(), run(NAN), run()]).mismatches
    assert blamed(verdict(run(NAN), noisy=[run(NAN), run(NAN)])) == [("grad", 1)]


def test_a_tie_excuses_another_subgradient_but_not_a_nan():
    tied = verdict(run(0.5), op="maximum")
    assert set(tied.unsettled) == {TIE} and not tied.mismatches
    assert blamed(verdict(run(NAN), op="maximum")) == [("grad", 1)]
    assert blamed(verdict(run(out=2), op="maximum")) == [("out", 1)]


def test_eagers_mistake_is_not_blamed_on_compiled_code_but_a_nan_is():
    assert not blamed(found := verdict(run(2), usual=2, independent=2)) and found.mismatches
    assert blamed(verdict(run(NAN), usual=2, independent=2)) == [("grad", 1)]


def test_a_saturated_trial_does_not_settle_the_doubt_of_the_others():
    assert verdict(run(), noisy=[run(), run(1.2)], usual=1.3).inconclusive


def test_one_noisy_run_overflows_where_a_square_would():
    def overflowed(sample):
        with RoundingNoise(torch.float32, sample):
            return torch.tensor([40.0, 50.0], dtype=torch.float64).exp().isinf().tolist()

    assert [overflowed(sample) for sample in range(3)] == [[False, False], [False, True], [False, False]]
