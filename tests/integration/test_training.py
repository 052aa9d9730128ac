"""What a training loop does around the model: several calls, an optimizer, and `fullgraph`."""

import pytest
from builders import FAULTS, LAYERED, SLIGHTLY_WRONG_GRADIENT, WEIGHTED, acting, call, chain, program

from gradsift.harness.run.checker import Case, Checker
from gradsift.harness.run.pipelines import BackendConfig
from gradsift.strategies.ir.edits import with_flags
from gradsift.strategies.ir.facts import InvalidProgram
from gradsift.strategies.ir.program import Optimizer
from gradsift.strategies.tracing.validate import trace

AOT = BackendConfig("aot_eager")
WRAPPED = ["two_forwards", "micro_batches", "complex_arguments", "conjugate_arguments", "integer_arguments"]

# These faults are applied as cures are, so only to compiled runs.
WRONG_WITHOUT_GRADIENTS = """
import torch

@wrap(torch._dynamo.eval_frame._TorchDynamoContext, "__call__")
def compile_model(original, self, function):
    compiled = original(self, function)
    is_model = getattr(function, "__name__", "") == "model"
    return (lambda *args: compiled(*args) * (1 if torch.is_grad_enabled() else 1.001)) if is_model else compiled
"""
BREAKS_AT_SINE = """
import torch
from torch._dynamo import exc, graph_break_hints

@wrap(torch._dynamo.variables.TensorVariable, "call_method")
def call_method(original, self, tx, name, *rest):
    if name == "sin":
        exc.unimplemented(gb_type="No sine", context="", explanation="None.", hints=[*graph_break_hints.{}])
    return original(self, tx, name, *rest)
"""


@pytest.fixture(scope="module")
def with_fault(launcher):
    checker = Checker(launcher)

    def check(fault, model, config=AOT):
        checker.cures = {f"fault{hash(fault)}": fault}
        verdict = checker.check(Case(model, config))
        assert not checker.misfits
        return verdict

    return check


@pytest.mark.slow
@pytest.mark.parametrize("action", [*WRAPPED, "ddp", "fsdp"])
def test_a_wrapped_call_agrees_with_jax_and_hides_no_small_fault(checker, with_fault, action):
    model = acting(WEIGHTED, action)
    verdict = checker.check(Case(model, AOT))
    assert verdict.checked and verdict.jax_checked and not verdict.mismatches
    wrong = {each.observation.name for each in with_fault(SLIGHTLY_WRONG_GRADIENT, model).mismatches}
    assert wrong == {"x1.grad", "w1.grad", "w2.grad"}


@pytest.mark.slow
@pytest.mark.parametrize("action", WRAPPED[:2])
def test_jax_takes_an_earlier_step_of_training_on_both_calls(checker, action):
    verdict = checker.check(Case(acting(WEIGHTED, *sorted([action, "optimizer_step"])), BackendConfig(None)))
    assert verdict.jax_checked and not verdict.mismatches


@pytest.mark.slow
def test_an_optimizer_leaves_the_gradients_their_own_tolerance(with_fault):
    model = acting(chain("sin"), optimizer=Optimizer("Adam"))
    verdict = with_fault(SLIGHTLY_WRONG_GRADIENT.replace("1.001", "1.000001"), model)
    assert {each.observation.name for each in verdict.mismatches} == {"x1.grad"}


@pytest.mark.slow
@pytest.mark.parametrize("action", ["new_grad_mode", "new_inference_mode"])
def test_an_earlier_call_is_compared_too(checker, with_fault, action):
    model = acting(chain("sin"), action)
    assert not checker.check(Case(model, AOT)).mismatches
    wrong = {each.observation.name for each in with_fault(WRONG_WITHOUT_GRADIENTS, model).mismatches}
    assert wrong == {"out of the earlier call"}


@pytest.mark.slow
def test_the_noise_around_a_collective_hides_no_small_fault(with_fault):
    verdict = with_fault(SLIGHTLY_WRONG_GRADIENT, chain("sin", "all_gather", "cos", dtype="float32"))
    assert [each.symptom.kind for each in verdict.mismatches[:1]] == ["gradient"]


@pytest.mark.slow
def test_under_fullgraph_only_a_graph_break_that_dynamo_calls_its_limit_is_unsupported(with_fault):
    model = with_flags(chain("sin"), ["fullgraph"])
    limit = with_fault(BREAKS_AT_SINE.format("SUPPORTABLE"), model)
    assert "No sine" in limit.unsupported and not (limit.checked or limit.mismatches)
    for blamed in ("DYNAMO_BUG", "USER_ERROR"):
        assert [each.symptom.kind for each in with_fault(BREAKS_AT_SINE.format(blamed), model).mismatches] == ["error"]
    assert with_fault(SLIGHTLY_WRONG_GRADIENT, model).mismatches
    assert with_fault(BREAKS_AT_SINE.format("SUPPORTABLE"), LAYERED).mismatches


@pytest.mark.parametrize(
    ("optimizer", "cause"),
    [
        (Optimizer("Optimizer"), "eager refuses"),
        (Optimizer("LBFGS"), "eager refuses"),
        (Optimizer("SGD", {"nesterov": True}), "eager refuses"),
        (Optimizer("SGD", {"momentum": "exit"}), "no optimizer with these options"),
        (Optimizer("Tensor"), "no optimizer"),
    ],
)
def test_an_optimizer_that_cannot_run_is_refused(optimizer, cause):
    with pytest.raises(InvalidProgram, match=cause):
        trace(acting(chain("sin"), optimizer=optimizer))


def test_a_fault_in_a_compiled_optimizer_is_found_minimized_and_reproduced(planted):
    optimizer = Optimizer("AdamW", {"amsgrad": True, "foreach": True}, complex=True)
    model = acting(program(call("t1 = mul x1 w1"), outputs="t1", inputs=("x1", "w1")), optimizer=optimizer)
    (files,) = planted(FAULTS / "optimizer_drops_state_update.py").examine(model, "aot", [], set()).write_ups
    finding = files.finding
    assert (finding.status, finding.kind, finding.stage) == ("new", "state", "dynamo")
    assert finding.program.schedule.optimizer == Optimizer("AdamW") and "optimizer" in finding.title
    assert b"compiler=compiler" in files.files["repro.py"]


def test_zeros_for_an_unused_output_unsettle_the_optimizer_and_excuse_no_wrong_gradient(checker):
    used = program(call("t1 = sin x1"), call("t2 = sin x2"), outputs="t1 t2", inputs=("x1", "x2"))
    decaying = Optimizer("SGD", {"weight_decay": 0.25})
    model = acting(used, optimizer=decaying, unused=("t2",))
    verdict = checker.check(Case(model, AOT))
    assert verdict.unsettled and not verdict.mismatches
    checker.cures = {"fault": SCALES_COTANGENTS}
    try:
        assert checker.check(Case(model, AOT)).mismatches[0].symptom.kind == "gradient"
    finally:
        checker.cures = {}


SCALES_COTANGENTS = """
import torch

@wrap(torch.autograd, "_engine_run_backward")
def run_backward(original, outputs, cotangents, *args, **kwargs):
    return original(outputs, tuple(0.75 * each for each in cotangents), *args, **kwargs)
"""
