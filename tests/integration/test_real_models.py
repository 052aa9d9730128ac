"""Modules and tensor subclasses, from the source that they get to a repro that works."""

import pytest
from builders import call, chain, program

from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import PIPELINES, BackendConfig
from gradsift.oracles import to_python
from gradsift.strategies.constructs.construct import Subclass
from gradsift.strategies.constructs.registry import of_kind
from gradsift.strategies.ir.program import Input, Schedule

STATE = [Input("w1", (3, 3), "parameter", seed=1), Input("w2", (3,), "parameter", seed=2)]
STATE += [Input("buf1", (3,), "buffer", seed=3), Input("buf2", (3,), "buffer", seed=4)]
TIED = program(
    call("t1 = nn_linear x1 w1 w2"),
    call("t2 = nn_batchnorm1d t1 w2 w2 buf1 buf2", momentum=0.5),
    call("t3 = nn_linear t2 w1 w2"),
    outputs="t3",
    inputs=("x1", *STATE),
    shape=(4, 3),
)


def test_modules_share_parameters_and_update_their_buffers(checker):
    source = to_python(TIED)
    assert "def model(x1, module1, module2):" in source and source.count("= module1(") == 2
    verdict = checker.check(Case(TIED, PIPELINES["aot"]))
    assert verdict.checked and verdict.jax_checked and not verdict.mismatches


def test_a_lost_update_of_running_statistics_is_found(planted):
    lost = """
import torch
from torch._dynamo.output_graph import OutputGraph
compile_graph = OutputGraph.call_user_compiler
def without_momentum(self, module, *args, **kwargs):
    for node in module.graph.find_nodes(op="call_function", target=torch.nn.functional.batch_norm):
        node.update_arg(6, 0.0)
    module.recompile()
    return compile_graph(self, module, *args, **kwargs)
OutputGraph.call_user_compiler = without_momentum
"""
    (write_up,) = planted(lost).examine(TIED, "aot", [], set()).write_ups
    finding = write_up.finding
    assert (finding.status, finding.stage, finding.kind, finding.steps) == ("new", "dynamo", "state", 1)
    assert "momentum" not in finding.source


@pytest.mark.parametrize("subclass", [each.name for each in of_kind(Subclass)])
def test_a_subclass_takes_tangents_that_are_not_contiguous(checker, subclass):
    model = chain("sin", "square", schedule=Schedule("transposed", (subclass,)))
    verdict = checker.check(Case(model, BackendConfig("aot_eager")))
    assert verdict.checked and verdict.jax_checked and not verdict.mismatches


def test_both_halves_of_a_wrapper_are_compared(planted):
    copies_first = """
import torch
from torch.testing._internal.two_tensor import TwoTensor
def unflatten(inner, *rest):
    return TwoTensor(inner["a"], inner["b" if torch._guards.detect_fake_mode(inner) else "a"])
TwoTensor.__tensor_unflatten__ = staticmethod(unflatten)
"""
    model = chain("sin", schedule=Schedule(actions=("two_tensor",)))
    verdict = planted(copies_first).checker.check(Case(model, BackendConfig("aot_eager")))
    assert verdict.mismatches[0].observation.name == "out, part 2"


def test_a_limit_that_pytorch_states_is_no_mismatch(checker):
    verdict = checker.check(Case(chain("sin", schedule=Schedule(actions=("jagged",))), PIPELINES["aot"]))
    assert "NestedTensor" in verdict.unsupported and not verdict.mismatches
