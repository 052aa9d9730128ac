"""Eager and JAX agree on combinations that are well defined, however unusual."""

import pytest
from builders import call, function, program
from msgspec.structs import replace

from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import EAGER
from gradsift.strategies.generate.seeded import seeded_program
from gradsift.strategies.generate.swarm import Selection
from gradsift.strategies.ir.facts import InvalidProgram
from gradsift.strategies.ir.program import Input, Schedule
from gradsift.strategies.ir.steps import Block, calls
from gradsift.strategies.tracing.validate import trace

NON_LEAF = Input("x1", (2, 3), "activation")


def hook(name, value=3):
    return call(f"hook_scale {name}", value=value)


def agree(checker, model):
    verdict = checker.check(Case(model, EAGER))
    assert not (verdict.invalid or verdict.jax_abstained or verdict.mismatches) and verdict.jax_checked


HOOKS = {
    "before and after a write": program(
        hook("x1"), call("add_ x1 x2"), hook("x1", -2), outputs="x1", inputs=(NON_LEAF, "x2")
    ),
    "on a view that a write goes past": program(
        call("t1 = alias x1"), hook("t1"), call("t2 = neg t1"), call("mark_dirty t1"), outputs="t2", inputs=(NON_LEAF,)
    ),
    "on an input that is itself a view": program(
        hook("x1"),
        call("t1 = neg x1"),
        call("scale_ x1", value=2),
        outputs="t1",
        inputs=(Input("x1", (2, 3), "activation", layout="strided"),),
    ),
    "after a write that keeps the history": program(
        call("t1 = neg x1"), Block("no_grad", (call("scale_ x1", value=2),)), hook("x1"), outputs="t1 x1"
    ),
    "by another name": program(
        call("t1 = contiguous x1"), call("t2 = sin x1"), hook("t1"), call("accumulated_scale t1"), outputs="t1 t2"
    ),
    "around a change of shape in place": program(
        call("t1 = neg x1"),
        hook("t1"),
        call("t2 = unsqueeze_ t1", dim=0),
        hook("t2", -2),
        call("scale_ t2", value=2),
        outputs="t2",
    ),
}


@pytest.mark.parametrize("name", HOOKS)
def test_a_hook_belongs_to_one_version_of_its_tensor(checker, name):
    agree(checker, HOOKS[name])


def test_a_view_takes_no_hooks_on_two_versions():
    steps = [call("t1 = alias x1"), hook("t1"), call("t2 = neg t1"), call("zero_ x1"), hook("t1")]
    with pytest.raises(InvalidProgram, match="t1 cannot be used"):
        trace(program(*steps, outputs="t1 t2", inputs=(NON_LEAF,)))


def test_a_function_may_mark_an_input_dirty():
    generated = filter(None, (seeded_program(0, i, Selection(("custom_op", "input_write"))) for i in range(20)))
    assert any(
        step.op == "mark_dirty" and step.args[0] in trace(each).rewritten_inputs
        for each in generated
        for step in calls(each.steps)
    )


def doing(actions, *steps, outputs="t1", **fields):
    return program(*steps, outputs=outputs, schedule=Schedule(actions=tuple(sorted(actions.split()))), **fields)


SIN = call("t1 = sin x1")
WATCHED = (SIN, call("hook_watch t1", tag=1), hook("t1"))
STASHING = replace(
    function([call("t2 = sin x1")], "t2", "t1", [call("t3 = mul g1 x1")], {"x1": "t3"}, stash=True),
    styles=("setup_context", "unmaterialized"),
)
UNUSUAL = (STASHING, call("graph_break t1"), call("t4 = neg t1"), call("t5 = unsqueeze_ t4", dim=0))
CALLERS = [
    doing("autograd_grad existing_grad thread", SIN, call("retain_grad t1")),
    doing("func_grad", *UNUSUAL, outputs="t5"),
    doing("vmap two_tensor", *UNUSUAL[:3], outputs="t4"),
    doing("optimizer_step existing_grad retain_graph", *WATCHED, call("record t1", tag=2)),
    doing("optimizer_step outer_checkpoint", *WATCHED, call("t2 = via_float16 t1"), outputs="t2"),
    doing("optimizer_step two_tensor", *WATCHED, Block("after", (call("scale_ t1", value=2),))),
]


@pytest.mark.parametrize("model", CALLERS, ids=lambda model: " ".join(model.schedule.actions))
def test_the_callers_actions_combine(checker, model):
    agree(checker, model)


@pytest.mark.parametrize("action", ["optimizer_step", "outer_checkpoint"])
def test_a_model_that_runs_twice_sets_no_hook_on_a_leaf(action):
    with pytest.raises(InvalidProgram, match="hook"):
        trace(doing(action, hook("x1"), SIN))
