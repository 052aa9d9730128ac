"""Faults that only some lengths, numbers or pairs of dtypes show, planted in real PyTorch."""

import pytest
from builders import call, program
from msgspec.structs import replace

from gradsift.harness.report.repro import repro_of, run_script
from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import BackendConfig
from gradsift.oracles.judge.precision import precision_of_results
from gradsift.strategies.ir.program import Input, Schedule

DECOMPOSED = BackendConfig("aot_eager_decomp_partition")
# Each is right on a few ordinary numbers of one dtype.
FAULTS = """
import torch
from torch._inductor.decomposition import decompositions

aten = torch.ops.aten

def softplus_backward(grad, x, beta, threshold):
    return grad * (x * beta).exp() / ((x * beta).exp() + 1)

def softmax(x, dim, half_to_float):
    return x.exp() / x.exp().sum(dim, keepdim=True)

def where(mask, first, second):
    return mask * first + ~mask * second

def sum_without_tail(x, dim, keepdim=False, dtype=None):
    if x.shape[-1] <= 8192:
        return NotImplemented
    return x[..., :8192].sum(dim, keepdim)

def maximum_in_the_narrower(x, y):
    return NotImplemented if x.dtype == y.dtype else torch.maximum(x.float(), y.float()).double()

decompositions[aten.softplus_backward.default] = softplus_backward
decompositions[aten._softmax.default] = softmax
decompositions[aten.where.self] = where
decompositions[aten.sum.dim_IntList] = sum_without_tail
decompositions[aten.maximum.default] = maximum_in_the_narrower
"""


def one_step(step, first, dtype="float64"):
    inputs = (first, Input("x2", first.shape, seed=1))[: len(step.args)]
    return program(step, outputs="t1", inputs=inputs, dtype=dtype)


X = Input("x1", (2, 5))
SHOWN = {
    "softplus": one_step(call("t1 = softplus x1", beta=1.0), replace(X, extreme="huge"), "float32"),
    "softmax": one_step(call("t1 = softmax x1", dim=1), replace(X, extreme="huge")),
    "where, -inf": one_step(call("t1 = where x1 x2"), replace(X, extreme="infinities")),
    "where, NaN": one_step(call("t1 = where x1 x2"), replace(X, extreme="nans")),
    "sum": one_step(call("t1 = sum x1", dim=1, keepdim=False), replace(X, shape=(2, 8193)), "float32"),
    "maximum": one_step(call("t1 = maximum x1 x2"), replace(X, dtype="float32")),
}


@pytest.mark.parametrize("name", SHOWN)
def test_unmodified_torch_passes(checker, name):
    verdict = checker.check(Case(SHOWN[name], BackendConfig("inductor", kernels="triton")), with_jax=False)
    assert verdict.checked and not verdict.mismatches


@pytest.mark.slow
def test_a_long_sum_of_equal_terms_may_round_one_way(checker):
    steps = [
        call("t1 = add x1 x2"),
        call("t2 = batch_norm x1 x2 x3", training=True),
        call("t3 = log_softmax x4", dim=0),
    ]
    inputs = (
        Input("x1", (4096, 2)),
        Input("x2", (2,), seed=1),
        Input("x3", (2,), seed=2),
        Input("x4", (4096, 2), seed=3),
    )
    model = program(*steps, outputs="t1 t2 t3", inputs=inputs, dtype="float32", schedule=Schedule("expanded"))
    verdict = checker.check(Case(model, BackendConfig("inductor", kernels="cpp")), with_jax=False)
    assert verdict.checked and not verdict.mismatches


def test_each_fault_shows_only_on_its_values_and_a_repro_spells_them(planted):
    worker = planted(FAULTS)
    checker = worker.checker
    for name, model in SHOWN.items():
        plain = replace(model, inputs=tuple(replace(X, name=spec.name, seed=spec.seed) for spec in model.inputs))
        assert not checker.check(Case(plain, DECOMPOSED), with_jax=False).mismatches, name
        assert checker.check(Case(model, DECOMPOSED), with_jax=False).mismatches, name
    case, launcher = Case(SHOWN["where, -inf"], DECOMPOSED), checker.launcher
    (mismatch, *_) = checker.check(case, with_jax=False).mismatches
    repro = repro_of("title", case, mismatch, launcher.build, launcher.target.preloads)
    assert "-torch.inf" in repro.script()
    assert run_script(launcher, repro.files()).returncode == 1
    assert run_script(launcher, repro_of("title", case, mismatch, launcher.build).files()).returncode == 0


def test_each_result_has_the_precision_of_what_rounds_on_its_way():
    steps = [call("t1 = mul x1 x2"), call("t2 = sin x1"), call("t3 = mul t2 x3"), call("t4 = div x4 x1")]
    model = program(*steps, outputs="t1 t3 t4", inputs=(Input("x1", (2, 3), dtype="float32"), "x2", "x3", "x4"))
    finer = {name for name, dtype in precision_of_results(model).items() if dtype == "float64"}
    assert finer == {"out1", "x2.grad"}
    assert not precision_of_results(replace(model, steps=(*steps, call("add_ t1 t2"))))
