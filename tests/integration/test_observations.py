"""Each observation and each thing that the caller does, against faults planted in real PyTorch and without them."""

import pytest
from builders import FAULTS, call, chain, function, program
from msgspec.structs import replace

from gradsift.harness.run.checker import Case
from gradsift.harness.run.compiler_settings import lacking
from gradsift.harness.run.pipelines import EAGER, PIPELINES, BackendConfig
from gradsift.oracles.judge.judge import CALL_ORDER, MATERIALIZED, UNUSED_OUTPUT
from gradsift.oracles.judge.verdict import Symptom
from gradsift.strategies.constructs.construct import Action
from gradsift.strategies.constructs.declared.regions.checkpoint import Checkpoint
from gradsift.strategies.constructs.declared.regions.function import Function
from gradsift.strategies.constructs.registry import of_kind
from gradsift.strategies.ir.program import Input, Schedule, Settings
from gradsift.strategies.ir.steps import Block

AOT = PIPELINES["aot"]
WHOLE = Checkpoint((call("t1 = sin x1"), call("t2 = gram t1"), call("t3 = sin t2")))
SCALED = program(call("t1 = times_scalar x1 s1"), outputs="t1", inputs=("x1", Input("s1", (), "scalar")))
UNUSED = program(
    call("t1 = sin x1"), call("t2 = sin x2"), outputs="t1 t2", inputs=("x1", "x2"), schedule=Schedule(unused=("t2",))
)
SEEN_BY = {
    "output_alias_copied": (chain("alias"), Symptom("alias", "input alias lost")),
    "constant_output_requires_grad": (
        program(call("t1 = sin x1"), call("t2 = sin c1"), outputs="t1 t2", inputs=("x1", "c1")),
        Symptom("metadata", "requires_grad gained"),
    ),
    "partitioner_ignores_checkpoint": (
        program(WHOLE, outputs="t3", schedule=Schedule(actions=("outer_saved_hooks",))),
        Symptom("recompute", "saved tensor gained"),
    ),
    "compiled_autograd_breaks_layout": (
        chain("sin", inputs=(Input("x1", (2, 3), transposed=True),)),
        Symptom("metadata", "gradient strides"),
    ),
    "compiled_autograd_skips_hook": (
        program(Block("before", (call("hook_scale x1", value=3),)), call("t1 = sin x1"), outputs="t1"),
        Symptom("gradient"),
    ),
}


def test_each_observation_sees_its_fault_and_nothing_without_it(checker, planted):
    faulty = planted(*(FAULTS / f"{name}.py" for name in SEEN_BY)).checker
    for name, (model, symptom) in SEEN_BY.items():
        assert faulty.check(Case(model, AOT)).showing(symptom), name
        verdict = checker.check(Case(model, AOT))
        assert verdict.checked and not verdict.mismatches, name


@pytest.mark.parametrize("action", sorted({each.name for each in of_kind(Action)} - {"create_graph"}))
def test_each_schedule_is_compiled_and_judged(checker, action):
    steps = [call("t1 = mul x1 w1"), call("t2 = tanh t1"), call("t3 = sin x1")]
    if action == "new_aliasing":
        steps = [Block("before", (call("t4 = same x1"),)), *steps[:2], call("t3 = sin t4")]
    if action == "new_formula":
        steps[2] = call("t3 = library_op x1")
    if action == "new_globals":
        steps[2] = call("t3 = times_global x1", form="global")
    inputs = ("x1", "w1")
    if action in ("eval_mode", "new_module_mode"):
        steps[2] = call("t3 = nn_batchnorm1d x1 w2 w2 buf1 buf2")
        inputs += (Input("w2", (3,), "parameter"), *(Input(f"buf{n}", (3,), "buffer", seed=n) for n in (1, 2)))
    model = program(*steps, outputs="t2 t3", inputs=inputs, schedule=Schedule(actions=(action,)))
    verdict = checker.check(Case(model, BackendConfig("aot_eager")))
    assert not verdict.mismatches and (verdict.checked or verdict.refused)
    assert verdict.jax_checked == (action != "eval_mode")


def test_a_clear_refusal_is_no_mismatch(checker):
    for schedule in (Schedule(actions=("create_graph",)), Schedule(overwritten="x1")):
        verdict = checker.check(Case(chain("sin", "sin", schedule=schedule), AOT))
        assert verdict.refused and not verdict.mismatches


def test_compiled_autograd_also_meets_an_eager_forward_and_comes_by_its_flag(checker):
    tripled = function([call("t1 = sin x1")], "t1", "t2", [call("t3 = scale g1", value=3)], {"x1": "t3"})
    eager = Case(program(tripled, outputs="t2", settings=Settings(flags=("eager_forward",))), AOT)
    assert "call_backward" in dict(checker.graphs(eager))["compiled_autograd"]
    by_flag = chain("sin", schedule=Schedule(actions=("inner_backward",)), settings=Settings(flags=("autograd_flag",)))
    for case in (eager, Case(by_flag, AOT)):
        verdict = checker.check(case)
        assert verdict.checked and verdict.compiled_autograd and not verdict.mismatches


def test_zeros_in_place_of_none_are_unsettled_and_excuse_nothing_else(checker, planted):
    forward = (call("t1 = neg x1"), call("t2 = sin x1"))
    lazy = Function(forward, ("t1", "t2"), ("t3", "t4"), ("g1", "g2"), (), (("x1", "g1"),), styles=("unmaterialized",))
    hooked = Block("before", (call("hook_scale x2", value=3),))
    model = program(hooked, lazy, call("t5 = add t3 x2"), outputs="t5", inputs=("x1", "x2"))
    verdict = checker.check(Case(model, AOT))
    assert set(verdict.unsettled) == {MATERIALIZED} and not verdict.mismatches
    verdict = planted(FAULTS / "compiled_autograd_skips_hook.py").checker.check(Case(model, AOT))
    assert {mismatch.observation.name for mismatch in verdict.mismatches} == {"x2.grad"}


def test_zeros_in_place_of_none_are_recognised_through_rounding(checker):
    forward = (call("t3 = neg t2"), call("t4 = sin t2"))
    lazy = Function(forward, ("t3", "t4"), ("t5", "t6"), ("g1", "g2"), (), (("t2", "g1"),), styles=("unmaterialized",))
    steps = [call("t1 = scale x1", value=61), call("t2 = sin t1"), lazy, call("t7 = add t5 x2")]
    verdict = checker.check(Case(program(*steps, outputs="t7", inputs=("x1", "x2"), dtype="bfloat16"), AOT))
    assert set(verdict.unsettled) == {MATERIALIZED} and not verdict.mismatches


LOGS_IN_TWO_CALLS = program(
    function([call("t1 = sin x1")], "t1", "t2", [call("record g1", tag=1)], {"x1": "g1"}),
    call("t3 = square t2"),
    outputs="t3",
    schedule=Schedule(actions=("two_forwards",)),
)


def test_the_order_of_two_calls_backwards_is_unsettled(checker):
    verdict = checker.check(Case(LOGS_IN_TWO_CALLS, AOT))
    assert set(verdict.unsettled) == {CALL_ORDER} and verdict.checked and not verdict.mismatches


LOGS_WRONGLY = """
import torch
from torch._dynamo.compiled_autograd import AutogradCompilerInstance
dce = AutogradCompilerInstance.dce
def logs_wrongly(self):
    graph = self.fx_tracer.graph
    first, second = (node for node in graph.nodes if "demo.record" in str(node.target))
    with graph.inserting_before(second):
        second.update_arg(1, {})
    dce(self)
AutogradCompilerInstance.dce = logs_wrongly
"""


@pytest.mark.parametrize("logged", ["first.args[1]", "graph.call_function(torch.mul, (second.args[1], 1.001))"])
def test_the_order_of_two_calls_excuses_no_wrong_or_repeated_entry(planted, logged):
    verdict = planted(LOGS_WRONGLY.format(logged)).checker.check(Case(LOGS_IN_TWO_CALLS, AOT))
    assert {mismatch.symptom for mismatch in verdict.mismatches} == {Symptom("effect")}


def test_repros_for_a_second_call_an_open_question_and_an_eager_checkpoint(planted):
    forgets_its_seed = "import torch\ntorch.set_rng_state = lambda state: None"
    worker = planted(FAULTS / "dynamo_misses_scalar_guard.py", forgets_its_seed)

    def only_finding(model):
        (write_up,) = worker.examine(model, "aot", [], set()).write_ups
        assert write_up.finding.reruns.shown == write_up.finding.reruns.of
        return write_up.finding, write_up.files["repro.py"].decode()

    finding, repro = only_finding(SCALED)
    assert (finding.status, finding.stage) == ("new", "dynamo") and "call1(" in repro
    finding, _ = only_finding(UNUSED)
    assert (finding.status, finding.stage, finding.unsettled) == ("unsettled", "aot", UNUSED_OUTPUT)
    finding, repro = only_finding(program(Checkpoint((call("t1 = times_rand x1"),)), outputs="t1"))
    assert (finding.status, finding.stage) == ("new", "eager") and "plain_model" in repro


def test_an_eager_gradient_that_changes_from_run_to_run_is_not_taken_for_rounding(planted):
    checker = planted("import torch\ntorch.set_rng_state = lambda state: torch.seed()").checker
    verdict = checker.check(Case(program(Checkpoint((call("t1 = times_rand x1"),)), outputs="t1"), EAGER))
    assert verdict.mismatches[0].wrong_party == "eager" and not verdict.ill_conditioned


def test_an_older_torch_is_spared_what_it_lacks(launcher):
    assert not lacking(launcher.build)
    assert "trace_autograd_ops" in lacking(replace(launcher.build, torch="2.6.0+cu124"))
    assert lacking(replace(launcher.build, triton=None)) == {"op:triton_kernel"}
