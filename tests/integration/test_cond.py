"""`torch.cond`, which one file declares, through generation, JAX, the compiler, minimizing and a repro."""

import pytest
from builders import WRONG_IN_EAGER, call, program

from gradsift.harness.minimize.reducer import Reducer
from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import EAGER, BackendConfig
from gradsift.oracles.render.caller import trial_data
from gradsift.oracles.render.jax_model import abstention
from gradsift.strategies.constructs.construct import features_of_steps
from gradsift.strategies.constructs.declared.regions.cond import Cond
from gradsift.strategies.generate.seeded import seeded_program
from gradsift.strategies.generate.swarm import Selection
from gradsift.strategies.ir.edits import with_flags
from gradsift.strategies.ir.facts import InvalidProgram
from gradsift.strategies.ir.program import Program, count_steps
from gradsift.strategies.ir.steps import walk
from gradsift.strategies.tracing.validate import trace

AOT = BackendConfig("aot_eager")
BRANCHES = Cond("x2", (call("t1 = erf x1"),), (call("t2 = cos x1"), call("t3 = mul t2 x3")), ("t1", "t3"), "t4")
MODEL = program(BRANCHES, call("t5 = sin t4"), outputs="t5", inputs=("x1", "x2", "x3"))

# The backward takes the other branch than the forward did.
SWAPS_BRANCHES = """
import importlib
import torch

node = importlib.import_module("torch._higher_order_ops.cond").CondAutogradOp
backward = node.backward

def swapped(ctx, *grads):
    ctx._pred = ~ctx._pred
    return backward(ctx, *grads)

node.backward = staticmethod(swapped)
"""


@pytest.mark.parametrize("config", [AOT, BackendConfig("inductor", kernels="triton")], ids=["aot", "triton"])
def test_both_branches_agree_with_eager_and_jax(checker, config):
    sums = [trial_data(MODEL, trace(MODEL), trial)["x2"].sum() for trial in range(3)]
    assert min(sums) < 0 < max(sums)
    verdict = checker.check(Case(MODEL, config))
    assert verdict.checked and verdict.jax_checked and not (verdict.mismatches or verdict.unsettled)


@pytest.mark.slow
def test_generated_branches_hold_views_writes_and_regions_that_jax_agrees_on(checker):
    selection = Selection(("cond",), tuple(f"op:{op}" for op in WRONG_IN_EAGER))
    models = list(filter(None, (seeded_program(0, index, selection, schedule_ops=False) for index in range(60))))
    assert len(models) > 54 and all(Program.from_json(model.to_json()) == model for model in models)
    for name in ("view", "write", "function", "checkpoint", "cond"):

        def holds_inside(model, name=name):
            conds = [step for step, _ in walk(model.steps) if isinstance(step, Cond)]
            return any(name in features_of_steps([*cond.if_true, *cond.if_false]) for cond in conds)

        verdict = checker.check(Case(next(m for m in models if holds_inside(m) and not abstention(m)), EAGER))
        assert verdict.jax_checked and not verdict.mismatches, name


@pytest.mark.parametrize(
    ("if_true", "cause"),
    [
        ([call("t1 = sum_all x1")], "one shape"),
        ([call("t1 = add x1 t0")], "share memory"),
        ([call("t1 = neg x1"), call("record t1", tag=1)], "cannot hold effect"),
        ([call("t2 = detach x2"), call("t1 = add x1 t2")], "neither branch differentiates"),
        ([call("t1 = neg x1"), call("zero_ c1")], "cannot be written"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_torch_cond_does_not_promise_is_refused(if_true, cause):
    cond = Cond("x1", tuple(if_true), (), ("t1", "x1"), "t3")
    with pytest.raises(InvalidProgram, match=cause):
        trace(program(call("t0 = alias x1"), cond, outputs="t3", inputs=("x1", "x2", "c1")))


@pytest.mark.parametrize("op", ["erf", "cos"])
def test_a_bug_that_only_stands_in_a_branch_is_minimized_out_of_it(op):
    assert count_steps(Reducer(lambda model: f"op:{op}" in features_of_steps(model.steps)).reduce(MODEL)) == 1


def test_a_fault_in_its_backward_is_found_minimized_and_reproduced(planted):
    model = with_flags(MODEL, ["no_compiled_autograd"])
    (files,) = planted(SWAPS_BRANCHES, known_file=None).examine(model, "aot", [], set()).write_ups
    finding = files.finding
    assert (finding.status, finding.kind, finding.wrong_party) == ("new", "gradient", "compiled")
    assert finding.steps <= 2 and "torch.cond" in finding.title and b"torch.cond(" in files.files["repro.py"]
