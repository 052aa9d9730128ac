"""Every construct can be asked for, left out, and generated with a meaning that JAX and eager share."""

import pytest
from builders import AT_TIMES_WRONG_IN_EAGER, WRONG_IN_EAGER, call, function, program
from msgspec.structs import replace

from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import EAGER
from gradsift.oracles.render.jax_model import abstention
from gradsift.strategies.constructs.declared.regions.checkpoint import Checkpoint
from gradsift.strategies.constructs.declared.regions.function import Function
from gradsift.strategies.constructs.registry import CONSTRUCTS, features
from gradsift.strategies.generate.seeded import seeded_program
from gradsift.strategies.generate.swarm import Selection
from gradsift.strategies.ir.facts import InvalidProgram
from gradsift.strategies.ir.program import Schedule
from gradsift.strategies.ir.steps import Block
from gradsift.strategies.tracing.validate import trace

NAMES = [name for name in CONSTRUCTS if not name.startswith("op:") and name != "own_op"]
BEYOND_JAX = {"random", "branch", "create_graph", "eval_mode"}


def holding(name, selection, count):
    generated = filter(None, (seeded_program(0, index, selection) for index in range(count)))
    return [each for each in generated if name in features(each, trace(each))]


@pytest.mark.slow
def test_a_focused_construct_is_in_most_programs():
    shares = {name: len(holding(name, Selection(focus=(name,)), 4)) for name in NAMES}
    assert min(shares.values()) > 0
    assert sum(shares.values()) > 0.85 * 4 * len(shares)


@pytest.mark.slow
def test_constructs_that_are_incompatible_share_the_programs():
    both = Selection(focus=("func_grad", "hook"))
    assert min(len(holding(name, both, 30)) for name in both.focus) >= 8


@pytest.mark.parametrize(
    "excluded", [("view", "function", "op:sin", "loss", "float32"), ("write", "checkpoint", "hook")]
)
@pytest.mark.slow
def test_an_excluded_construct_is_never_generated(excluded):
    generated = list(filter(None, (seeded_program(0, index, Selection(exclude=excluded)) for index in range(60))))
    assert len(generated) > 55
    assert not any(features(each, trace(each)).intersection(excluded) for each in generated)


@pytest.mark.slow
def test_jax_agrees_with_eager_on_every_construct(checker):
    unseen, wrong = set(NAMES), WRONG_IN_EAGER | AT_TIMES_WRONG_IN_EAGER
    for name in NAMES:
        for index in range(12):
            selection = Selection((name,), tuple(f"op:{op}" for op in wrong))
            generated = seeded_program(1, index + NAMES.index(name), selection) if name in unseen else None
            if generated and name in (held := features(generated, trace(generated))):
                verdict = checker.check(Case(generated, EAGER))
                assert not (verdict.invalid or verdict.mismatches), name
                assert verdict.jax_abstained == abstention(generated)
                unseen -= held if verdict.jax_checked or verdict.jax_opaque else held & BEYOND_JAX
    assert not unseen


TWO_USES = [call("t1 = sin x1"), call("t2 = cos t1"), call("t3 = exp x2")]
TWICE = Function(
    (call("t1 = sin x1"),), ("t1", "t1"), ("t2", "t3"), ("g1", "g2"), (), (("x1", "g1"),), styles=("setup_context",)
)
PASSED_ON = function([], "x1", "t1", [], {"x1": "g1"})


@pytest.mark.parametrize(
    ("undefined", "cause"),
    [
        (program(*TWO_USES, call("hook_scale t3", value=3), outputs="t2", inputs=("x1", "x2")), "reaches the hook"),
        (program(call("t1 = neg x1"), call("t2 = squeeze_ t1"), outputs="t1 t2"), "t1 is not a tensor"),
        (program(call("t1 = neg x1"), call("t2 = alias t1"), call("t3 = detach_ t1"), outputs="t2"), "cannot be used"),
        (program(call("hook_scale x1"), outputs="x1"), "wrong operands or options"),
        (program(call("t1 = dropout x1"), outputs="t1", dtype="float32"), "incompatible: the float64 reference"),
        (
            program(PASSED_ON, call("t2 = sin x1"), outputs="t1 t2", schedule=Schedule(actions=("per_output",))),
            "reaches the Function",
        ),
        (program(PASSED_ON, outputs="t1", schedule=Schedule(actions=("func_grad",))), "setup_context"),
        (program(TWICE, outputs="t2", schedule=Schedule(actions=("func_grad",))), "returns twice"),
        (program(call("t1 = index x1", dim=1, index=(0,)), outputs="t1", shape=(0, 2)), "empty tensor"),
        (
            program(
                call("t1 = select x1", dim=0, at=0), call("t2 = as_strided t1", sizes=(6,), strides=(1,)), outputs="t2"
            ),
            "did not pass",
        ),
        (
            program(*TWO_USES[:2], Block("after", (call("retain_grad t1"),)), outputs="t2"),
            "does not return",
        ),
        (
            program(replace(Checkpoint((call("t1 = neg x1"), call("zero_ t1"))), policy="save_products"), outputs="t1"),
            "selective",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_has_no_settled_meaning_is_refused(undefined, cause):
    with pytest.raises(InvalidProgram, match=cause):
        trace(undefined)
