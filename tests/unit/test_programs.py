import json
import random
import statistics

import pytest
from builders import call, chain, function, program
from hypothesis import HealthCheck, Phase, find, given, seed, settings

from gradsift.oracles import to_python
from gradsift.oracles.render.jax_model import abstention
from gradsift.strategies import Program, programs
from gradsift.strategies.constructs.construct import features_of_steps
from gradsift.strategies.constructs.declared.regions.checkpoint import Checkpoint
from gradsift.strategies.constructs.declared.regions.function import Function
from gradsift.strategies.constructs.registry import CONSTRUCTS, features
from gradsift.strategies.generate.seeded import seeded_program
from gradsift.strategies.ir.facts import InvalidProgram
from gradsift.strategies.ir.program import count_steps
from gradsift.strategies.ir.steps import Call, walk
from gradsift.strategies.ops import OPS
from gradsift.strategies.tracing.validate import trace


@pytest.fixture(scope="module")
def generated():
    return [seeded_program(0, index) for index in range(400)]


def holds(program, kind, inside=None):
    def kind_of(step):
        return OPS[step.op].kind if isinstance(step, Call) else type(step)

    return any(kind_of(step) == kind and (inside is None or inside in around) for step, around in walk(program.steps))


def test_programs_are_valid_varied_and_large_enough(generated):
    valid = list(filter(None, generated))
    assert len(valid) > 0.99 * len(generated)
    assert statistics.mean(map(count_steps, valid)) >= 12
    from_elsewhere = {"own_op", "opinfo", "moduleinfo", "complex", "attention_pattern"}
    assert set(CONSTRUCTS).difference(*(features(each, trace(each)) for each in valid)) <= from_elsewhere
    assert sum(abstention(each) is None for each in valid) > 0.8 * len(valid)
    for family in ("view", "write", "checkpoint", "function", "effect"):
        assert sum(family in features(each, trace(each)) for each in valid) > len(valid) / 5, family
    for kind in ("view", "write", Checkpoint, Function, "log", "tally"):
        for region in ("checkpoint", "forward", "backward"):
            assert any(holds(each, kind, region) for each in valid), (kind, region)


def test_inputs_are_written_with_and_without_a_gradient(generated):
    def writes(each, rewritten):
        facts = trace(each)
        tensors = [spec.name for spec in each.inputs if spec.role != "buffer"]
        return any(facts.values[name].written and (name in facts.rewritten_inputs) == rewritten for name in tensors)

    for rewritten in (False, True):
        assert sum(writes(each, rewritten) for each in filter(None, generated)) > len(generated) / 50


def test_a_program_depends_only_on_the_seed_and_its_index(generated):
    assert seeded_program(0, 7) == generated[7]
    assert seeded_program(1, 7) != generated[7]


def test_programs_survive_json(generated):
    assert all(Program.from_json(each.to_json()) == each for each in filter(None, generated))


@pytest.mark.parametrize("number", [1, 2, 3])
def test_examples_under_plain_given_are_distinct_and_long(number):
    examples = []

    @seed(number)
    @settings(max_examples=80, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])
    @given(programs())
    def collect(example):
        examples.append(example)

    collect()
    assert len({example.to_json() for example in examples}) >= 0.9 * len(examples) >= 72
    assert statistics.median(map(count_steps, examples)) >= 8


@pytest.mark.slow
@pytest.mark.parametrize(("name", "steps"), [("op:sigmoid", 5), ("write", 3), ("checkpoint", 3), ("op:tally", 5)])
def test_hypothesis_shrinks_to_a_few_steps(name, steps):
    """Its shrinker can end in a local minimum. It cannot move a step out of a backward or of the body of a loop."""
    search = settings(database=None, deadline=None, max_examples=500, phases=[Phase.generate, Phase.shrink])
    found = find(programs(), lambda p: name in features_of_steps(p.steps), settings=search, random=random.Random(0))
    assert count_steps(found) <= steps, to_python(found)


@pytest.mark.parametrize(
    "step",
    [
        {"step": "call", "op": "sin", "args": ["x1); import os; ("], "out": "t1"},
        {"step": "call", "op": "scale", "args": ["x1"], "out": "t1", "options": {"value": "__import__('os')"}},
    ],
)
def test_a_stored_program_cannot_carry_code(step):
    stored = {**json.loads(chain("sin").to_json()), "steps": [step]}
    with pytest.raises(ValueError, match=r"steps\[0\]"):
        Program.from_json(json.dumps(stored))


@pytest.mark.parametrize(
    "undefined",
    [
        program(call("t1 = neg x1"), call("t2 = expand t1", copies=2), call("zero_ t2"), outputs="t1"),
        program(call("t1 = exp x1"), call("zero_ t1"), outputs="t1"),
        program(call("t1 = neg x1"), call("t2 = alias t1"), call("add_ t1 t2"), outputs="t1"),
        program(function([], "x1", "t1", [call("zero_ g1")], {"x1": "g1"}), outputs="t1"),
    ],
    ids=["overlapping target", "saved for backward", "source overlaps target", "mutated cotangent"],
)
def test_undefined_writes_are_refused(undefined):
    with pytest.raises(InvalidProgram, match="cannot be written"):
        trace(undefined)


def test_a_listing_runs_by_itself():
    scope = {}
    exec(to_python(chain("sin", "square")), scope)
    assert scope["model"](scope["torch"].zeros(2)).tolist() == [0, 0]
