import json
import statistics

import pytest
from builders import call, chain, function, program
from hypothesis import Phase, find, settings

from gradsift.oracles import to_python
from gradsift.oracles.render.jax_model import abstention
from gradsift.strategies import Program, programs
from gradsift.strategies.constructs.features import NAMES, features
from gradsift.strategies.generate.seeded import seeded_program
from gradsift.strategies.ir.facts import InvalidProgram
from gradsift.strategies.ir.program import Call, Checkpoint, Function, count_steps, walk
from gradsift.strategies.ops import OPS
from gradsift.strategies.tracing.validate import trace


@pytest.fixture(scope="module")
def drawn():
    return [seeded_program(0, index) for index in range(400)]


def holds(program, kind, inside=None):
    def kind_of(step):
        return OPS[step.op].kind if isinstance(step, Call) else type(step)

    return any(kind_of(step) == kind and (inside is None or inside in around) for step, around in walk(program.steps))


def test_draws_are_valid_varied_and_large_enough(drawn):
    valid = list(filter(None, drawn))
    assert len(valid) > 0.99 * len(drawn)
    assert statistics.mean(map(count_steps, valid)) >= 12
    assert len(set(NAMES).difference(["own_op"], *(features(each, trace(each)) for each in valid))) <= 3
    assert sum(abstention(each) is None for each in valid) > 0.8 * len(valid)
    for family in ("view", "write", "checkpoint", "function", "effect"):
        assert sum(family in features(each, trace(each)) for each in valid) > len(valid) / 4, family
    for kind in ("view", "write", Checkpoint, Function, "log", "tally"):
        for region in ("checkpoint", "forward", "backward"):
            assert any(holds(each, kind, region) for each in valid), (kind, region)


def test_inputs_are_written_with_and_without_a_gradient(drawn):
    def writes(each, rewritten):
        facts = trace(each)
        tensors = [spec.name for spec in each.inputs if spec.role != "buffer"]
        return any(facts.values[name].written and (name in facts.rewritten_inputs) == rewritten for name in tensors)

    for rewritten in (False, True):
        assert sum(writes(each, rewritten) for each in filter(None, drawn)) > len(drawn) / 25


def test_a_program_depends_only_on_the_seed_and_its_index(drawn):
    assert seeded_program(0, 7) == drawn[7]
    assert seeded_program(1, 7) != drawn[7]


def test_programs_survive_json(drawn):
    assert all(Program.from_json(each.to_json()) == each for each in filter(None, drawn))


@pytest.mark.parametrize("kind", ["write", Checkpoint, "tally"])
def test_hypothesis_shrinks_to_a_few_steps(kind):
    repeatable = settings(derandomize=True, database=None, max_examples=500, phases=[Phase.generate, Phase.shrink])
    found = find(programs(), lambda p: holds(p, kind) and not holds(p, kind, "after"), settings=repeatable)
    assert count_steps(found) <= 2, to_python(found)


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
