"""The judge on made-up values. Each excuse covers what it is for, and a slightly larger error gets through."""

import numpy as np
import pytest
import torch
from builders import call, chain, program

from gradsift.harness.under_test.noise import RoundingNoise
from gradsift.oracles.judge.compare import NONE_AGAINST_ZERO, NONE_NESS, Baseline, compare
from gradsift.oracles.judge.judge import TIE, Evidence, judge
from gradsift.oracles.judge.observations import Observation
from gradsift.oracles.judge.verdict import Run, Symptom, Tensor, Tolerance
from gradsift.strategies.ir.data import TRIALS, holds_integers

WRONG = Symptom("gradient")
INF, NAN = np.inf, np.nan


def tensor(numbers, dtype="float32"):
    return None if numbers is None else Tensor(np.array(numbers, dtype=np.float64), dtype)


def compared(compiled, float64, eager=None, noisy=(), dtype="float32", exact=False):
    baseline = Baseline(tensor(eager or float64), tensor(float64, "float64"), dtype, lambda: map(tensor, noisy), exact)
    return compare(tensor(compiled), baseline, "gradient")


def given(**baseline):
    return baseline


# What is excused, what is not, and the baseline of both.
EXCUSES = {
    "float32 rounds": ([1.00003], [1.00005], given(float64=[1])),
    "float64 rounds": ([1 + 1e-9], [1 + 3e-9], given(float64=[1], dtype="float64")),
    "bfloat16 rounds": ([1.05], [1.07], given(float64=[1], dtype="bfloat16")),
    "a large number rounds more": ([1000.01, 0], [1000, 0.0001], given(float64=[1000, 0])),
    "a small tensor rounds less": ([1.00003e-6], [1.00005e-6], given(float64=[1e-6])),
    "eager is off too": ([1, 2.0039], [1, 2.0042], given(float64=[1, 2], eager=[1.001, 2])),
    "noise moves it": ([1.039], [1.041], given(float64=[1], noisy=[[1.001], [0.99]])),
    "noise moves a zero": ([3e-7], [5e-7], given(float64=[0], noisy=[[1e-7]])),
    "one noisy run overflows": ([1.039], [1.041], given(float64=[1], noisy=[[INF], [NAN], [1.01]])),
    "one noisy run has another shape": ([1.039], [1.041], given(float64=[1], noisy=[[5, 5], [1.01]])),
    "eager overflows in one element": ([NAN, 1], [INF, 1.0001], given(float64=[1e40, 1], eager=[INF, 1])),
    "the baseline is NaN in one element": ([0, 1], [NAN, 1.0001], given(float64=[NAN, 1])),
    "float64 gives another shape": ([1, 2], [1, 2.0001], given(float64=[1, 2, 3], eager=[1, 2])),
    "integers are exact": ([3], [3 + 1e-12], given(float64=[3], noisy=[[4]], exact=True)),
}


@pytest.mark.parametrize("name", EXCUSES)
def test_an_excuse_does_not_cover_a_slightly_larger_error(name):
    excused, wrong, baseline = EXCUSES[name]
    assert compared(excused, **baseline).symptom is None
    assert compared(wrong, **baseline).symptom == WRONG


@pytest.mark.parametrize("value", [NAN, INF])
def test_nothing_excuses_an_overflow_that_only_compiled_code_has(value):
    assert compared([value], [1], noisy=[[value], [1e30]]).symptom == WRONG


def test_noise_is_run_only_for_a_difference_and_is_counted_when_it_explains_one():
    baseline = Baseline(tensor([1]), tensor([1]), "float32", lambda: pytest.fail("noise was run"))
    assert not compare(tensor([1.00001]), baseline, "gradient").is_noise
    assert compared([1.01], [1], noisy=[[1.01]]).is_noise


def test_noise_moves_masked_attention_a_little():
    scores, mask = torch.ones(8, 8, dtype=torch.float64), torch.full((8, 8), -INF, dtype=torch.float64).triu(1)
    with RoundingNoise(torch.float32, 0):
        noisy = (scores + mask).softmax(-1)
    assert 0 < (noisy - (scores + mask).softmax(-1)).abs().max() < 1e-5


def test_the_tolerance_is_reported_and_rounded_down():
    assert compared([9], [1], eager=[1.012349], noisy=[[1.1249]]).tolerance == Tolerance(0.0494, 2e-5, 0.499)


def test_none_is_unsettled_against_zeros_and_wrong_against_numbers():
    unsettled = Symptom("gradient", NONE_NESS, unsettled=NONE_AGAINST_ZERO)
    assert compared(None, [0, 0]).symptom == compared([0, 0], None).symptom == unsettled
    assert compared(None, [0, 1e-12]).symptom == compared([0, 1e-12], None).symptom == WRONG
    assert compared(None, None).symptom is None


@pytest.mark.parametrize(
    ("compiled", "eager", "quality", "symptom"),
    [
        (tensor([[1]]), tensor([1]), "", Symptom("metadata", "shape")),
        (tensor([1], "float64"), tensor([1]), "", Symptom("metadata", "dtype")),
        ([], [tensor([1])], "", Symptom("effect", "lost")),
        ([2, 1], [1, 2], "", Symptom("effect", "order")),
        (False, True, "requires_grad", Symptom("effect", "requires_grad lost")),
        (True, True, "requires_grad", None),
    ],
)
def test_anything_but_numbers_must_be_as_in_eager(compiled, eager, quality, symptom):
    assert compare(compiled, Baseline(eager, eager, "float32", list), "effect", quality).symptom == symptom


def verdict(model, compiled, eager=1, without_checkpoints=None, noisy=()):
    """Of one gradient. `compiled` has a number for each trial."""

    def runs(numbers):
        return [Run({"grad": tensor([number])}) for number in numbers]

    watched = [Observation(name="grad", kind="gradient", phase="backward", torch="grad", jax="grad")]
    eagerly, other = runs([eager] * TRIALS), runs([without_checkpoints] * TRIALS) if without_checkpoints else ()
    return judge(
        Evidence(model, watched, [{}] * TRIALS, eagerly, eagerly, lambda *_: runs(noisy), runs(compiled), None, other)
    )


def test_a_program_is_held_to_the_same_rule():
    wrong = verdict(chain("sin"), [1e-12, 2e-12, 1e-12], eager=1e-12)
    assert wrong.checked and [(m.symptom, m.wrong_party, m.trial) for m in wrong.mismatches] == [(WRONG, "compiled", 1)]
    noise = verdict(chain("sin"), [1.01] * TRIALS, noisy=[1.01])
    assert noise.ill_conditioned and not noise.mismatches


def test_a_tie_excuses_a_gradient_only_on_integers():
    model = program(call("t1 = maximum x1 x2"), outputs="t1", inputs=("x1", "x2"), integers=True)
    on_integers = [1 + holds_integers(model, trial) for trial in range(TRIALS)]
    tied = verdict(model, on_integers)
    assert set(tied.unsettled) == {TIE} and not tied.mismatches
    assert verdict(model, [number + 1e-6 for number in on_integers]).mismatches


@pytest.mark.parametrize(("compiled", "party"), [(2, "eager"), (1, "both")])
def test_the_independent_result_says_whether_compiled_code_shares_eagers_mistake(compiled, party):
    mismatch = verdict(chain("sin"), [compiled] * TRIALS, without_checkpoints=2).mismatches[0]
    assert (mismatch.symptom.in_eager, mismatch.wrong_party) == (True, party)
