"""A stored program holds no code, and one that was damaged is refused by name."""

import ast
import contextlib

import pytest
from builders import ROOT, call, program
from msgspec.structs import replace

from gradsift.oracles import to_python
from gradsift.strategies.ir.facts import InvalidProgram
from gradsift.strategies.ir.program import Program
from gradsift.strategies.ir.steps import Block, calls
from gradsift.strategies.ops import OPS
from gradsift.strategies.ops.op import spell
from gradsift.strategies.tracing.validate import trace

STORED = (ROOT / "tests/stored/release1/programs.jsonl").read_text().splitlines()
CALLS = {(step.op, *step.options): step for line in STORED for step in calls(Program.from_json(line).steps)}


def test_no_op_pastes_an_option_as_a_name():
    sources = []
    for step in CALLS.values():
        op = OPS[step.op]
        for options in ({**step.options, key: "exit"} for key in step.options):
            for spelling in filter(None, (op.torch, op.stand_in, op.jax)):
                with contextlib.suppress(KeyError, TypeError, ValueError, SyntaxError):
                    sources.append(ast.parse(spell(spelling, step.args, options)))
    nodes = [node for source in sources for node in ast.walk(source)]
    assert sum(isinstance(node, ast.Constant) and node.value == "exit" for node in nodes) > 50
    assert not [node for node in nodes if "exit" in (getattr(node, "id", None), getattr(node, "attr", None))]


@pytest.mark.parametrize("dim", ["exit", "import", 10**400], ids=["name", "keyword", "huge"])
def test_a_wrong_option_makes_a_program_invalid(dim):
    with pytest.raises(InvalidProgram, match="index_select") as raised:
        to_python(program(call("t1 = index_select x1", dim=dim, index=(0,)), outputs="t1"))
    assert "Quitter" not in str(raised.value)


def test_a_program_that_is_nested_too_deeply_is_refused():
    shallow = program(call("t1 = sin x1"), outputs="t1")
    steps = shallow.steps
    for _ in range(30):
        steps = (Block("saved_hooks", steps),)
    with pytest.raises(InvalidProgram, match="nested more than"):
        trace(replace(shallow, steps=steps))
    with pytest.raises(ValueError, match="nested too deeply"):
        Program.from_json('{"steps": [' * 10**4)
