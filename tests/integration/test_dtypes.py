"""Each value has a dtype of its own."""

import pytest
from builders import call, program

from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import PIPELINES
from gradsift.strategies.ir.facts import InvalidProgram
from gradsift.strategies.ir.program import Input, Program, dtypes
from gradsift.strategies.tracing.validate import trace

MIXED = program(
    call("t1 = sin x1"),
    call("t2 = mul t1 x2"),
    call("t3 = cos x1"),
    outputs="t2 t3",
    inputs=(Input("x1", (2, 3), dtype="float32"), Input("x2", (2, 3), seed=1)),
)


def test_dtypes_are_promoted_or_refused_as_in_pytorch():
    assert [trace(MIXED).values[name].dtype for name in ("t1", "t2", "t3")] == ["float32", "float64", "float32"]
    assert Program.from_json(MIXED.to_json()) == MIXED
    inputs = (Input("x1", (2, 2), dtype="float32"), Input("x2", (2, 2), seed=1))
    with pytest.raises(InvalidProgram, match="dtype"):
        trace(program(call("t1 = matmul x1 x2"), outputs="t1", inputs=inputs))


def test_a_wide_result_of_a_narrow_value_is_judged_at_the_narrow_dtype(checker):
    verdict = checker.check(Case(MIXED, PIPELINES["triton"]))
    assert verdict.checked and verdict.jax_checked and not (verdict.mismatches or verdict.ill_conditioned)


def test_a_fault_that_needs_two_dtypes_keeps_them_in_its_repro(planted):
    fault = """
import torch
from torch._dynamo.output_graph import OutputGraph

compile_graph = OutputGraph.call_user_compiler

def halving(self, module, inputs, *args):
    compiled = compile_graph(self, module, inputs, *args)
    if len({tensor.dtype for tensor in inputs if isinstance(tensor, torch.Tensor)}) < 2:
        return compiled
    return lambda *tensors: [result / 2 for result in compiled(*tensors)]

OutputGraph.call_user_compiler = halving
"""
    (files,) = planted(fault).examine(MIXED, "aot", [], set()).write_ups
    assert (files.finding.status, files.finding.stage) == ("new", "dynamo")
    assert dtypes(files.finding.program) == {"float32", "float64"}
    assert b"dtype=torch.float32" in files.files["repro.py"]
