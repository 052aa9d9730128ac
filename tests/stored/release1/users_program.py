"""A user's tests, written against release e8dac07. They pass there, and must pass unedited on every later release."""

import pytest
import torch
from hypothesis import HealthCheck, given, settings

from gradsift.harness import ModelMismatch, check_model
from gradsift.oracles import to_python
from gradsift.strategies import Program, programs


@settings(max_examples=5, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])
@given(programs(max_steps=6, focus=["checkpoint", "sin"], exclude=["hook", "op:view"]))
def test_programs_are_stored_and_printed(program):
    assert Program.from_json(program.to_json()) == program
    assert "register_hook" not in to_python(program)
    compile(to_python(program), "<program>", "exec")


def test_mistakes_are_value_errors():
    for mistake in (lambda: programs(focus=["chekpoint"]), lambda: programs(max_steps=0)):
        with pytest.raises(ValueError):
            mistake()
    with pytest.raises(ValueError, match="actions"):
        Program.from_json('{"format": 1, "inputs": [], "steps": [], "outputs": [], "schedule": {"actions": ["jump"]}}')


def test_one_program_is_checked(gradsift_check):
    inputs, steps = '[{"name": "x1", "shape": [2]}]', '[{"step": "call", "op": "sin", "args": ["x1"], "out": "t1"}]'
    gradsift_check(Program.from_json(f'{{"format": 1, "inputs": {inputs}, "steps": {steps}, "outputs": ["t1"]}}'))


def test_a_model_is_checked():
    def model(x, scale):
        return x.sin() * scale

    @torch._dynamo.register_backend
    def doubling(graph, inputs):
        return lambda *args: [2 * result for result in graph(*args)]

    x = torch.ones(3, requires_grad=True)
    options = {"kwargs": {"scale": 2}, "pipeline": "aot", "compiled_autograd": False, "caller": torch.sum, "log": []}
    check_model(model, x, **options)
    with pytest.raises(ModelMismatch) as raised:
        check_model(model, x, backend="doubling", **options)
    mismatch = raised.value
    assert isinstance(mismatch, AssertionError)
    assert (mismatch.kind, mismatch.stage, mismatch.needs_compiled_autograd) == ("output", "backend", False)
