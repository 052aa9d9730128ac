"""Every op is generated with each of its options, means in JAX what it does in eager, and compiles."""

import pytest
from builders import AT_TIMES_WRONG_IN_EAGER, WRONG_IN_EAGER, call, program
from msgspec.structs import replace

from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import EAGER, PIPELINES, BackendConfig
from gradsift.oracles.render.jax_model import abstention
from gradsift.strategies.generate.seeded import seeded_program
from gradsift.strategies.generate.swarm import Selection
from gradsift.strategies.ir.facts import InvalidProgram
from gradsift.strategies.ir.program import Input
from gradsift.strategies.ir.steps import calls
from gradsift.strategies.ops import FAMILIES, OPS
from gradsift.strategies.tracing.validate import is_valid, trace

pytestmark = pytest.mark.slow

# These only make a compile slower.
COSTLY = ("dynamic", "marked_dynamic", "new_shapes", "eager_forward", "large", "dtensor", "jagged", "two_tensor")
GROUPS = [list(FAMILIES)[start::4] for start in range(4)]


def generated_with(name, index):
    # A transform takes higher derivatives, which eager has wrong for the norms.
    wrong = ("transform", *(f"op:{op}" for op in (WRONG_IN_EAGER | AT_TIMES_WRONG_IN_EAGER) - {name}))
    excluded = (*COSTLY, *wrong)
    return seeded_program(
        list(OPS).index(name), index, Selection((f"op:{name}",), excluded), max_steps=4, schedule_ops=False
    )


def uses(model):
    return {(step.op, key) for step in calls(model.steps) for key in (None, *step.options)} if model else set()


def test_a_focused_op_is_in_nearly_every_program():
    held = {name: sum((name, None) in uses(generated_with(name, index)) for index in range(3)) for name in OPS}
    assert not [name for name, count in held.items() if not count]
    assert sum(held.values()) > 0.95 * 3 * len(OPS)


@pytest.mark.parametrize("families", GROUPS, ids=lambda families: families[0])
def test_jax_agrees_with_eager_on_every_op_and_option(checker, families):
    ops = [op for family in families for op in FAMILIES[family] if op.jax is not None]
    unseen = {(op.name, key) for op in ops if op.name not in WRONG_IN_EAGER for key in (None, *op.optional)}
    unseen.discard(("lp_pool2d", "ceil_mode"))  # JAX abstains.
    for name, key in sorted(unseen, key=str):
        candidates = (generated_with(name, index) for index in range(60))
        if (name, key) in unseen:
            models = (p for p in candidates if (name, key) in uses(p) and not abstention(p))
            if name in AT_TIMES_WRONG_IN_EAGER:
                models = (p for p in models if not checker.check(Case(p, EAGER)).mismatches)
            model = next(models, None)
            verdict = model and checker.check(Case(model, EAGER))
            assert not verdict or not (verdict.invalid or verdict.mismatches), model
            assert not verdict or "on these shapes" not in (verdict.jax_abstained or ""), model
            unseen -= uses(model) if verdict and verdict.jax_checked else set()
    assert not unseen


def alone_and_watched(model, name):
    """One call of the op, on inputs of its own that each have a watching hook."""
    step, facts = next(step for step in calls(model.steps) if step.op == name), trace(model)
    roles = {spec.name: spec.role for spec in model.inputs if spec.role != "activation"}
    names = [f"x{place}" for place in range(len(step.args))]
    inputs = [
        Input(new, facts.values[old].shape, roles.get(old, "input"), seed=seed)
        for seed, (new, old) in enumerate(zip(names, step.args, strict=True))
    ]
    hooks = [call(f"hook_watch {spec.name}", tag=tag) for tag, spec in enumerate(inputs, 1) if spec.requires_grad]
    return program(*hooks, replace(step, args=tuple(names), out="t1"), outputs="t1", inputs=inputs)


def test_jax_sends_a_gradient_to_each_operand_that_eager_does_even_if_it_is_zero(checker):
    names = [name for name, op in OPS.items() if op.jax and op.kind == "pure" and name not in WRONG_IN_EAGER]
    generated = {
        name: next((p for n in range(3) if (name, None) in uses(p := generated_with(name, n))), None) for name in names
    }
    models = {name: alone_and_watched(model, name) for name, model in generated.items()}
    verdicts = {name: checker.check(Case(model, EAGER)) for name, model in models.items() if is_valid(model)}
    assert sum(verdict.jax_checked for verdict in verdicts.values()) > 0.8 * len(names)
    assert not [name for name, verdict in verdicts.items() if any(m.symptom.detail for m in verdict.mismatches)]


@pytest.mark.parametrize("families", GROUPS, ids=lambda families: families[0])
def test_every_op_is_compiled_and_judged(checker, families):
    unseen = [op.name for family in families for op in FAMILIES[family]]
    for index in range(80):
        focus = tuple(f"op:{name}" for name in unseen[:10])
        model = unseen and seeded_program(2, index, Selection(focus, COSTLY), max_steps=1, schedule_ops=False)
        if model and checker.check(Case(model, BackendConfig("aot_eager")), with_jax=False).checked:
            unseen = [name for name in unseen if (name, None) not in uses(model)]
    assert not unseen


def test_jax_sees_what_eager_gets_wrong(checker):
    def resized(factor):
        return program(
            call("t1 = interpolate_bicubic x1", scale_factor=(factor, factor)), outputs="t1", shape=(1, 1, 3, 3)
        )

    assert not checker.check(Case(resized(1.5), EAGER)).mismatches
    (mismatch, *_) = checker.check(Case(resized(1.2), BackendConfig("aot_eager"))).mismatches
    assert (mismatch.symptom.kind, mismatch.wrong_party) == ("gradient", "eager")


def test_inductor_rewrites_generated_attention(checker):
    selection = Selection(("op:written_attention", "float32"), (*COSTLY, "no_pattern_matcher", "traced_forward"))
    generated = (seeded_program(0, index, selection, max_steps=1, schedule_ops=False) for index in range(12))
    assert any(checker.check(Case(model, PIPELINES["triton"]), with_jax=False).fused_attention for model in generated)


WEIGHT = Input("w1", (3, 3), "parameter")
STATISTICS = (Input("w1", (3,), "parameter"), Input("buf1", (3,), "buffer"))


@pytest.mark.parametrize(
    ("undefined", "cause"),
    [
        (program(call("t1 = pad_circular x1", pad=(-2, 2)), outputs="t1"), "undefined"),
        (program(call("t1 = hardtanh x1", inplace=True), outputs="t1"), "wrong operands or options"),
        (program(call("t1 = nn_linear x1 x2"), outputs="t1", inputs=("x1", "x2")), "are parameters"),
        (program(call("t1 = nn_linear x1 w1 w1"), outputs="t1", inputs=("x1", WEIGHT)), "state of one module"),
        (program(call("t1 = nn_batchnorm1d x1 w1 w1 buf1 buf1"), outputs="t1", inputs=("x1", *STATISTICS)), "its own"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_layer_with_no_meaning_is_refused(undefined, cause):
    with pytest.raises(InvalidProgram, match=cause):
        trace(undefined)
