"""The judge on made-up values. Each excuse covers what it is for, and a slightly larger error gets through."""

import numpy as np
import pytest
import torch
from builders import call, chain, program
from msgspec.structs import replace

from gradsift.harness.under_test.noise import RoundingNoise
from gradsift.oracles.judge.compare import NOISE_RUNS, NONE_AGAINST_ZERO, NONE_NESS, Baseline, compare
from gradsift.oracles.judge.judge import TIE, Evidence, judge
from gradsift.oracles.judge.observations import Observation
from gradsift.oracles.judge.precision import widened
from gradsift.oracles.judge.verdict import Run, Symptom, Tensor, Tolerance
from gradsift.strategies.ir.data import TRIALS, holds_integers
from gradsift.strategies.ir.program import Input, Settings, dtypes

WRONG = Symptom("gradient")
INF, NAN = np.inf, np.nan


def tensor(numbers, dtype="float32"):
    return None if numbers is None else Tensor(np.array(numbers, dtype=np.float64), dtype)


def compared(compiled, float64, eager=None, noisy=(), dtype="float32", exact=False, quiet=None):
    runs = [tensor(run) for run in (quiet or float64, *noisy)]
    baseline = Baseline(tensor(eager or float64), tensor(float64, "float64"), dtype, lambda: runs, exact)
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
    "the mode alone moves it": ([1.039], [1.041], given(float64=[1], quiet=[2], noisy=[[2.01]])),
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


def test_without_a_finite_noise_only_a_residue_is_left_in_doubt():
    def judged(compiled, right, moved=float("nan")):
        return compared([compiled], [right], noisy=[[moved]], dtype="float64")

    residue = judged(3e-16, 1e-15)
    assert residue.in_doubt and not residue.symptom
    assert judged(3e-16, 1e-15, moved=1e-15).symptom
    assert judged(1.001e-10, 1e-10).symptom and judged(1e-10, 0).symptom


@pytest.mark.parametrize("reduce", ["index_reduce", "scatter_reduce"])
def test_noise_leaves_a_backward_the_element_that_was_taken(reduce):
    x = torch.linspace(0.1, 0.6, 4, dtype=torch.float64).requires_grad_()
    with RoundingNoise(torch.float64, 2):
        result = getattr(x * 1, reduce)(0, torch.tensor([0, 0, 1, 1]), x * 2, "amax")
        (gradient,) = torch.autograd.grad(result.sum(), x)
    torch.testing.assert_close(gradient, torch.tensor([0, 2, 1, 3], dtype=torch.float64))


def test_noise_is_run_only_for_a_difference_and_is_counted_when_it_explains_one():
    baseline = Baseline(tensor([1]), tensor([1]), "float32", lambda: pytest.fail("noise was run"))
    assert not compare(tensor([1.00001]), baseline, "gradient").is_noise
    assert compared([1.01], [1], noisy=[[1.01]]).is_noise


def test_noise_moves_masked_attention_a_little():
    scores, mask = torch.ones(8, 8, dtype=torch.float64), torch.full((8, 8), -INF, dtype=torch.float64).triu(1)
    with RoundingNoise(torch.float32, 1):
        noisy = (scores + mask).softmax(-1)
    assert 0 < (noisy - (scores + mask).softmax(-1)).abs().max() < 1e-5


def moved_by_noise(function, dtype):
    runs = []
    for sample in range(NOISE_RUNS):
        with RoundingNoise(dtype, sample):
            runs.append(function())
    assert runs[0].equal(function())
    return float(max((run - runs[0]).abs().max() for run in runs) / runs[0].abs().max()) / torch.finfo(dtype).eps


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("size", [1, 1e-6, 1e-12])
def test_noise_in_a_gradient_is_a_few_ulps_however_small_that_is(dtype, size):
    def gradient():
        x = torch.linspace(0.1, 0.6, 6, dtype=torch.float64).view(2, 3).requires_grad_()
        return torch.autograd.grad(
            torch.xlogy(x.tanh(), 3).triu()[:, 1:], x, torch.full((2, 2), size, dtype=torch.float64)
        )[0]

    assert 1 < moved_by_noise(gradient, dtype) < 25


def test_noise_allows_for_a_detour_through_one_in_float32_and_no_narrower():
    small = torch.full((4,), 1e-4, dtype=torch.float64)
    assert moved_by_noise(small.expm1, torch.float32) > 1e4
    assert moved_by_noise(small.expm1, torch.bfloat16) < 5


def test_noise_moves_complex_numbers():
    assert 1 < moved_by_noise(torch.tensor([1 + 2j], dtype=torch.complex128).square, torch.float32) < 25


def test_noise_keeps_a_write_to_any_argument_and_leaves_the_others_alone():
    ones = torch.ones(3, dtype=torch.float64)

    def written():
        torch.mul(ones, 2, out=(total := torch.zeros_like(ones)))
        add_to(ones, total)
        return total

    @torch.library.custom_op("test_judge::add_to", mutates_args=["total"])
    def add_to(value: torch.Tensor, total: torch.Tensor) -> None:
        total += value

    assert 1 < moved_by_noise(written, torch.float32) < 25 and (ones == 1).all()


@pytest.mark.parametrize(
    ("compiled", "baseline", "in_doubt"),
    [
        ([1.01], given(float64=[1], dtype="bfloat16"), False),
        ([1.03], given(float64=[1], dtype="bfloat16"), True),
        ([1.03e-6], given(float64=[1e-6], dtype="bfloat16"), True),
        ([1.3], given(float64=[1], eager=[0.9]), True),
        ([1.3], given(float64=[1], eager=[1.3]), False),
        ([1.3], given(float64=[1], noisy=[[1.1]]), True),
        ([1.001], given(float64=[1], noisy=[[2]]), False),
        ([1e-7], given(float64=[1e-17], eager=[-1e-7]), False),
        ([0.5], given(float64=[0], noisy=[[0.5]]), True),
        ([NAN], given(float64=[NAN]), True),
    ],
)
def test_an_excused_difference_of_a_few_percent_leaves_doubt(compiled, baseline, in_doubt):
    comparison = compared(compiled, **baseline)
    assert (comparison.symptom, comparison.in_doubt) == (None, in_doubt)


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


def verdict(model, compiled, eager=1, without_checkpoints=None, noisy=(), float64=None, beside=None):
    """Of one gradient, which `compiled` has for each trial. `beside` is one that JAX lacks, and that is 1 in eager."""

    def runs(numbers, other=1):
        return [Run({"grad": tensor([number]), "retained": tensor([other])}) for number in numbers]

    watched = [Observation(name="grad", kind="gradient", phase="backward", torch="grad", jax="grad")]
    watched += [Observation("retained", "gradient", "backward", "retained", None)] if beside else []
    float64 = float64 or eager
    references, noise = (runs([eager] * TRIALS), runs([float64] * TRIALS)), runs([float64, *noisy])
    plain = runs([without_checkpoints] * TRIALS) if without_checkpoints else ()
    data = [{}] * TRIALS
    return judge(
        Evidence(model, watched, data, *references, lambda *_: noise, runs(compiled, beside or 1), None, plain)
    )


def blamed(verdict):
    return [(m.observation.name, m.wrong_party) for m in verdict.mismatches if m.trial == 0]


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


@pytest.mark.parametrize(("compiled", "parties"), [(2, ["eager"]), (1, ["both"]), (-2, ["eager", "compiled"])])
def test_every_pair_is_judged_and_one_mistake_is_one_mismatch(compiled, parties):
    found = verdict(chain("sin"), [compiled] * TRIALS, without_checkpoints=2)
    assert blamed(found) == [("grad", party) for party in parties] and found.checked
    assert found.mismatches[0].symptom.in_eager
    assert all(m.also_right.array == 2 for m in found.mismatches if m.wrong_party == "compiled")


def test_eagers_mistake_does_not_widen_the_tolerance_of_compiled_code():
    assert ("grad", "compiled") in blamed(verdict(chain("sin"), [2 + 1e-7] * TRIALS, without_checkpoints=2))


@pytest.mark.parametrize(
    ("compiled", "beside", "wrong"), [(1 + 1e-8, 1 + 1e-6, False), (1 + 1e-8, 1.1, True), (1, 1 + 1e-6, True)]
)
def test_eagers_mistake_spreads_a_little_to_what_only_pytorch_has(compiled, beside, wrong):
    found = verdict(chain("sin"), [compiled] * TRIALS, without_checkpoints=1 + 1e-8, beside=beside)
    assert (("retained", "compiled") in blamed(found)) == wrong


def test_a_small_gradient_of_eagers_is_judged_too():
    assert blamed(verdict(chain("sin"), [1e-8] * TRIALS, eager=1e-8, without_checkpoints=1.001e-8)) == [
        ("grad", "both")
    ]


def test_an_overflow_in_a_narrow_dtype_leaves_eager_judged_and_compiled_code_in_doubt():
    found = verdict(chain("sin", dtype="float16"), [1] * TRIALS, eager=INF, float64=1e6, without_checkpoints=2e6)
    assert [m.symptom.in_eager for m in found.mismatches] == [True] * TRIALS
    assert found.inconclusive and found.needs_widening and not (found.checked or found.only_noise_excuses)


def test_a_value_is_inconclusive_only_if_no_trial_tells():
    model = chain("sin", dtype="float32")
    once, always = (verdict(model, compiled, noisy=[1.2]) for compiled in ([1.3, 1.3, 1], [1.3] * TRIALS))
    assert once.checked and once.needs_widening and not once.inconclusive
    assert always.inconclusive and always.only_noise_excuses and not always.checked
    assert not verdict(model, [1] * TRIALS).needs_widening
    assert verdict(chain("sin", dtype="float16"), [1] * TRIALS).needs_widening


def test_a_program_is_widened_a_step_at_a_time():
    autocast = program(
        call("t1 = gram x1"), outputs="t1", dtype="float32", settings=Settings(flags=("autocast", "build_kernels"))
    )
    mixed = program(call("t1 = mul x1 x2"), outputs="t1", inputs=("x1", Input("x2", (2, 3), dtype="float16")))
    assert widened(autocast) == replace(autocast, settings=Settings())
    assert widened(chain("sin", dtype="bfloat16")) == chain("sin", dtype="float32")
    assert dtypes(widened(mixed)) == {"float32", "float64"} and widened(widened(widened(mixed))) is None
