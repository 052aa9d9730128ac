"""Loops, repeated regions, transforms and flex_attention: through generation, JAX, the compiler and minimizing."""

import json

import pytest
from builders import (
    FAULTS,
    FLEX,
    FORWARD_MODE,
    LAYERED,
    SCANNED,
    SLIGHTLY_WRONG_GRADIENT,
    WRONG_IN_EAGER,
    applied,
    call,
    function,
    program,
)
from msgspec.structs import replace

from gradsift.harness.minimize.patterns import pattern_of
from gradsift.harness.minimize.reducer import Reducer
from gradsift.harness.run.checker import Case, Checker
from gradsift.harness.run.pipelines import EAGER, BackendConfig
from gradsift.oracles.judge.verdict import Symptom
from gradsift.strategies.constructs.application import Application, HigherOrder
from gradsift.strategies.constructs.construct import features_of_steps
from gradsift.strategies.constructs.declared.regions.decorated import Decorated
from gradsift.strategies.constructs.registry import of_kind
from gradsift.strategies.generate.seeded import seeded_program
from gradsift.strategies.generate.swarm import Selection
from gradsift.strategies.ir.edits import with_flags
from gradsift.strategies.ir.facts import InvalidProgram
from gradsift.strategies.ir.program import Program, count_steps
from gradsift.strategies.ir.steps import Block, walk
from gradsift.strategies.sweep.alphabet import alphabet_of
from gradsift.strategies.sweep.assembly import Apply, assembled
from gradsift.strategies.tracing.validate import trace

AOT = BackendConfig("aot_eager")
# Its kernel rounds to float32 all the same.
FLEX_IN_FLOAT64 = replace(FLEX, dtype="float64")
SINE = [call("t2 = sin t1")]
WITH_ZERO_TANGENT = program(
    applied("dual", "x1", "t1", [call("t2 = addcmul t1 t1 x1", value=2)], "t2", "t3 t4"), outputs="t4"
)


def alone(name):
    """As the sweep has it."""
    letter = next(each for each in alphabet_of(Selection()).letters if each.form and each.form.name == f"{name} 0")
    return assembled([Apply(letter, None)], [])


@pytest.mark.slow
@pytest.mark.parametrize("name", [*(each.name for each in of_kind(HigherOrder)), "allow_in_graph"])
def test_each_is_compiled_and_agrees_with_eager_and_jax(checker, name):
    verdict = checker.check(Case(FLEX if name == "flex_attention" else alone(name), AOT))
    assert verdict.checked and verdict.jax_checked and not verdict.mismatches


@pytest.mark.slow
@pytest.mark.parametrize("model", [FLEX_IN_FLOAT64, WITH_ZERO_TANGENT], ids=["flex_attention", "zero tangent"])
def test_the_backward_runs_as_gpu_kernels(checker, model):
    verdict = checker.check(Case(model, BackendConfig("inductor", kernels="triton")))
    assert verdict.checked and verdict.gpu_kernels and not verdict.mismatches


@pytest.mark.slow
def test_a_small_fault_is_caught_despite_the_tolerance_of_flex_attention(launcher):
    checker = Checker(launcher)
    checker.cures = {"fault": SLIGHTLY_WRONG_GRADIENT}
    assert checker.check(Case(FLEX_IN_FLOAT64, AOT), with_jax=False).mismatches


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "inner"),
    [
        ("scan", ["view", "write", "function", "checkpoint"]),
        ("nested_compile_region", ["write", "effect", "function"]),
        ("transform", ["view", "write", "transform"]),
    ],
)
def test_generated_bodies_close_over_values_and_hold_what_jax_agrees_on(checker, name, inner):
    wrong = (*WRONG_IN_EAGER, "layer_norm")
    selection = Selection((name,), (*(f"op:{op}" for op in wrong), "norm", "module", "large", "ruled_function"))
    models = list(filter(None, (seeded_program(0, index, selection, schedule_ops=False) for index in range(70))))
    assert len(models) > 63 and all(Program.from_json(model.to_json()) == model for model in models)
    bodies = [(model, step) for model in models for step, _ in walk(model.steps) if isinstance(step, Application)]
    assert any(step.closed_over for _, step in bodies)
    for wanted in inner:
        holding = (model for model, step in bodies if wanted in features_of_steps(step.steps))
        verdict = next(v for model in holding if not (v := checker.check(Case(model, EAGER))).jax_abstained)
        assert verdict.jax_checked and not verdict.mismatches, wanted


def mapped(*steps, result="t2"):
    return applied("map", "x1", "t1", steps, result, "t9")


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (mapped(call("t2 = mul t1 x1")), "share memory"),
        (mapped(*SINE, call("record t2", tag=1)), "cannot hold effect"),
        (mapped(call("t3 = detach x2"), call("t2 = add t1 t3")), "does not differentiate"),
        (mapped(*SINE, call("sin_ t1")), "cannot be written"),
        (applied("while_loop", "x1", "t1", [call("t2 = sum_all t1")], "t2", "t9"), "keep its shape"),
        (applied("while_loop", "x1", "t1", SINE, "t2", "t9", trips=1000), "wrong operands, results or options"),
        (applied("jvp", "x1", "t1", SINE, "t2", "t9"), "wrong operands, results or options"),
        (applied("jacfwd", "x1", "t1", [Block("no_grad", tuple(SINE))], "t2", "t9"), "cannot hold no_grad"),
        (applied("jacfwd", "x1", "t1", [call("t2 = cdist t1 x2", p=3.0)], "t2", "t9"), "eager raises"),
        (Decorated("disable", ()), "no steps"),
        (function([applied("dual", "x1", "t1", SINE, "t2", "t3 t4")], "t4", "t9", [], {"x1": "g1"}), "stand in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_pytorch_does_not_promise_is_refused(step, cause):
    with pytest.raises(InvalidProgram, match=cause):
        trace(program(step, outputs="t9", inputs=("x1", "x2")))


@pytest.mark.parametrize("name", ["map", "jacfwd"])
def test_an_operand_that_would_take_long_to_trace_is_refused_first(name):
    with pytest.raises(InvalidProgram, match="too large"):
        trace(program(applied(name, "x1", "t1", SINE, "t2", "t9"), outputs="t9", shape=(32768,)))


def test_a_stored_program_cannot_name_another_function():
    stored = json.loads(FORWARD_MODE.to_json())
    stored["steps"][0]["function"] = "exec"
    with pytest.raises(ValueError, match="`function` cannot hold 'exec'"):
        Program.from_json(json.dumps(stored))


@pytest.mark.parametrize(("model", "op"), [(SCANNED, "tanh"), (LAYERED, "sin"), (FORWARD_MODE, "sin")])
def test_a_bug_that_only_stands_in_a_body_is_minimized_out_of_it(model, op):
    assert count_steps(Reducer(lambda each: f"op:{op}" in features_of_steps(each.steps)).reduce(model)) == 1


def test_transforms_that_take_the_same_derivatives_have_one_pattern():
    def pattern(name, outs="t9"):
        model = program(applied(name, "x1", "t1", SINE, "t2", outs), outputs="t9")
        return pattern_of(model, trace(model), ["sin"])

    assert pattern("jvp", "t8 t9") == pattern("jacfwd") != pattern("jacrev") == pattern("grad") != pattern("hessian")


def test_a_fault_in_the_backward_of_scan_is_found_minimized_and_reproduced(planted):
    worker = planted(FAULTS / "scan_backward_reads_backwards.py", known_file=None)
    (files,) = worker.examine(with_flags(SCANNED, ["no_compiled_autograd"]), "aot", [], set()).write_ups
    finding = files.finding
    assert (finding.status, finding.kind, finding.wrong_party) == ("new", "gradient", "compiled")
    assert finding.steps <= 3 and "scan" in finding.title and b"_higher_order_ops.scan(" in files.files["repro.py"]


LEAVES_A_TRANSFORM_OPEN = """
import torch

@wrap(torch.autograd, "backward")
def backward(original, *args, **kwargs):
    original(*args, **kwargs)
    if not torch._C._functorch.get_dynamic_layer_stack_depth():
        torch._C._functorch._grad_increment_nesting()
"""


@pytest.mark.slow
def test_a_transform_that_is_left_open_is_a_mismatch_and_does_not_reach_the_next_program(launcher):
    checker = Checker(launcher)
    checker.cures = {"fault": LEAVES_A_TRANSFORM_OPEN}
    mismatches = checker.check(Case(FORWARD_MODE, AOT), with_jax=False).mismatches
    assert Symptom("state", "open transform gained") in [each.symptom for each in mismatches]
    checker.cures = {}
    verdict = checker.check(Case(FORWARD_MODE, AOT))
    assert verdict.checked and not verdict.mismatches
