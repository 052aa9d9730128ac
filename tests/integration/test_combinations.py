"""Eager and JAX agree on combinations that are well defined, however unusual."""

import pytest
from builders import call, function, program
from msgspec.structs import replace

from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import EAGER
from gradsift.oracles import to_python
from gradsift.oracles.render.torch_caller import torch_script
from gradsift.strategies.constructs.declared.regions.checkpoint import Checkpoint
from gradsift.strategies.constructs.declared.regions.function import Function
from gradsift.strategies.constructs.registry import CONSTRUCTS, earlier_call
from gradsift.strategies.generate.seeded import seeded_program
from gradsift.strategies.generate.swarm import Selection
from gradsift.strategies.ir.edits import tidy
from gradsift.strategies.ir.facts import InvalidProgram
from gradsift.strategies.ir.program import Input, Program, Schedule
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
        call("t1 = alias x1"),
        hook("t1"),
        call("t2 = neg t1"),
        call("mark_dirty_traced t1"),
        outputs="t2",
        inputs=(NON_LEAF,),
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


def test_a_write_that_eager_takes_for_one_to_a_leaf_is_refused():
    steps = [call("t1 = alias c1"), call("add_ c1 x1"), call("scale_ t1", value=2)]
    with pytest.raises(InvalidProgram, match="a leaf Variable"):
        trace(program(*steps, outputs="t1", inputs=("x1", "c1")))


def test_a_function_may_mark_an_input_dirty():
    generated = filter(None, (seeded_program(0, i, Selection(("custom_op", "input_write"))) for i in range(20)))
    assert any(
        step.op == "mark_dirty_traced" and step.args[0] in trace(each).rewritten_inputs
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


def test_any_result_of_a_function_may_be_marked_or_a_number(checker):
    forward = (call("t1 = sin x1"), call("t2 = neg x1"))
    step = Function(
        forward,
        ("t1", "x1", "t2"),
        ("t3", "t4", "t5"),
        ("g1", "g2", "g3"),
        (call("t6 = sub g2 g3"),),
        (("x1", "t6"),),
        styles=("non_differentiable", "non_tensor_output"),
        marked_at=0,
        number_at=1,
    )
    model = program(step, outputs="t3 t4 t5")
    assert "t3, _, t4, t5 = " in to_python(model) and not trace(model).values["t3"].requires_grad
    agree(checker, model)


def test_a_number_stands_on_either_side_and_a_hook_inside_a_region(checker):
    inner = (call("t1 = minus_scalar x1 s1", reflected=True), hook("t1"), call("times_scalar_ t1 s1"))
    steps = [Checkpoint(inner), call("t2 = subtracted_from t1", value=2), Block("no_grad", (hook("t2"),))]
    agree(checker, program(*steps, outputs="t2", inputs=("x1", Input("s1", (), "scalar", seed=1))))


@pytest.mark.parametrize(
    "region", [Checkpoint((hook("x1"), SIN)), Checkpoint((SIN, hook("t1")), reentrant=True)], ids=["outer", "reentrant"]
)
def test_a_checkpoint_sets_no_hook_that_depends_on_its_recomputing(region):
    with pytest.raises(InvalidProgram):
        trace(program(region, outputs="t1"))


SUM = program(call("t1 = add x1 c1"), call("t2 = add t1 x2"), outputs="t2", inputs=("x1", "c1", "x2"))


def variations(name):
    return list(CONSTRUCTS[name].departures(SUM))


def test_an_earlier_call_differs_in_any_input_or_length():
    def earlier(name, field):
        return {tuple(getattr(x, field) for x in earlier_call(each).inputs) for each in variations(name)}

    assert {shapes[0] for shapes in earlier("new_shapes", "shape")} == {(1, 3), (3, 3), (2, 2), (2, 4)}
    assert len(earlier("new_strides", "transposed")) == 4
    assert len(earlier("new_requires_grad", "requires_grad")) == 3


def test_any_dimension_of_any_argument_may_be_marked_dynamic():
    def marks(model):
        return [line.partition("(")[2] for line in torch_script(model, trace(model), str).forward if "mark" in line]

    found = list(map(marks, variations("marked_dynamic")))
    assert found[0] == ["x1, 0)", "c1, 0)", "x2, 0)"] and ["c1, 1)"] in found


@pytest.mark.parametrize("name", ["new_shapes", "new_strides", "new_requires_grad", "marked_dynamic"])
def test_a_variation_is_stored_and_goes_with_its_construct(name):
    for model in variations(name):
        assert Program.from_json(tidy(model).to_json()) == model
        assert CONSTRUCTS[name].remove(model) == SUM
