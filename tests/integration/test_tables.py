"""Calls from PyTorch's OpInfo and ModuleInfo tables, inside programs."""

import itertools
import json
import sys
from collections import Counter

import pytest
from builders import SLIGHTLY_WRONG_GRADIENT, call, program
from msgspec.structs import replace

from gradsift.harness.aim.candidates import selections_for
from gradsift.harness.run.checker import Case, Checker
from gradsift.harness.run.pipelines import EAGER, PIPELINES, BackendConfig
from gradsift.oracles import to_python
from gradsift.strategies import Program
from gradsift.strategies.constructs.declared.opinfo import TableCall, table_calls
from gradsift.strategies.constructs.registry import features
from gradsift.strategies.generate.schedule import entries_in_turn
from gradsift.strategies.generate.seeded import seeded_program
from gradsift.strategies.generate.swarm import Selection
from gradsift.strategies.ir.edits import with_flags
from gradsift.strategies.ir.expression import RESULT, called, operand
from gradsift.strategies.ir.facts import InvalidProgram
from gradsift.strategies.ir.program import Input
from gradsift.strategies.ir.steps import Block, walk
from gradsift.strategies.sources.mix import Mix, source_of
from gradsift.strategies.tables.adapting import Manner, adapted
from gradsift.strategies.tables.catalog import TablesUnreadable, catalog
from gradsift.strategies.tables.invocation import Invocation
from gradsift.strategies.tracing.validate import trace

AOT = BackendConfig("aot_eager")


def alone(expression, inputs=("x1",), **fields):
    names = tuple(getattr(each, "name", each) for each in inputs)
    return program(TableCall(Invocation(expression, **fields), names, ("t1",)), outputs="t1", inputs=inputs)


def holding(key, without=()):
    selection = Selection(scheduled_entries=(key,), exclude=("float32", "bfloat16", "float16", *without))
    models = (seeded_program(0, index, selection, max_steps=1, schedule_ops=False) for index in range(9))
    return next(model for model in models if model and table_calls(model))


@pytest.fixture(scope="module")
def generated():
    return [Mix(0, Selection(focus=("opinfo",))).at(index).program for index in range(24)]


@pytest.mark.parametrize(
    "expression",
    [
        called("torch.load", "weights.pt"),
        called("torch.from_file", "weights.pt"),
        called("torch.ops.aten.from_file", "weights.pt"),
        called("torch.manual_seed", 7),
        called("Tensor.register_hook", operand(0)),
        called("torch.ops.aten.max_pool2d_with_indices_backward", operand(0)),
        called("torch.compile", operand(0)),
        called("torch.os.getcwd"),
        called("torch.nn.functional.importlib"),
        called("Tensor.__class__", operand(0)),
        called("print", operand(0)),
        called("torch.sin", operand(0), **{"out=print(), _": 1}),
        called("torch.sin", {"constant": "os"}),
        called("torch.sin", {"name": "print()"}),
        called("torch.sin", operand(1)),
    ],
)
def test_a_stored_call_can_name_only_functions_of_tensors(expression):
    with pytest.raises(InvalidProgram, match="is not"):
        trace(Program.from_json(alone(expression).to_json()))


def test_a_string_in_a_call_stays_a_string():
    with pytest.raises(InvalidProgram, match=r"rounding_mode.*print"):
        trace(alone(called("torch.div", operand(0), 2, rounding_mode="'); print('")))


def test_indices_keep_their_numbers():
    take = called("torch.take", operand(0), called("Tensor.long", operand(1)))
    index = Input("c1", (2,), "constant", values=(5, 0))
    assert "[5.0, 0.0]" in to_python(alone(take, ("x1", index), constants=(1,)))
    with pytest.raises(InvalidProgram, match="its own `values`"):
        trace(alone(take, ("x1", replace(index, values=())), constants=(1,)))


def test_nothing_writes_through_a_view_that_jax_cannot_follow():
    view = TableCall(Invocation(called("Tensor.mT", operand(0))), ("t1",), ("t2",))
    with pytest.raises(InvalidProgram, match="cannot be written"):
        trace(program(call("t1 = neg x1"), view, call("sin_ t1"), outputs="t2"))


def test_a_call_is_never_random_and_returns_no_alias_without_gradients():
    with pytest.raises(InvalidProgram, match="is random"):
        trace(alone(called("torch.nn.functional.dropout", operand(0))))
    same = TableCall(Invocation(called("Tensor.contiguous", operand(0))), ("t1",), ("t2",))
    with pytest.raises(InvalidProgram, match="cannot return an alias"):
        trace(program(call("t1 = sin x1"), Block("no_grad", (same,)), call("t3 = mul t2 t1"), outputs="t3"))


def test_a_subgradient_at_a_tie_is_not_refuted(checker):
    tied = Input("x1", (5,), values=(1, 1, 1, 0, 2))
    verdict = checker.check(Case(alone(called("torch.median", operand(0)), (tied,)), EAGER))
    assert verdict.jax_opaque and not verdict.mismatches


def test_several_results_and_integers_pass_through_jax(checker):
    results = ({"item": [RESULT, 0]}, called("Tensor.double", {"item": [RESULT, 1]}))
    step = TableCall(Invocation(called("torch.cummax", operand(0), 1), results), ("t1",), ("t2", "t3"))
    model = program(call("t1 = sin x1"), step, call("t4 = mul t2 t3"), outputs="t4")
    verdict = checker.check(Case(model, AOT))
    assert (verdict.checked, verdict.jax_opaque, verdict.jax_checked, verdict.mismatches) == (True, True, False, [])


def test_finite_differences_refute_a_derivative_that_every_torch_here_shares(checker):
    # By design this gives the padding row no gradient, which stands for a wrong formula in PyTorch's C++.
    rows = called("Tensor.long", operand(1))
    inputs = ("x1", Input("c1", (3,), "constant", values=(0, 1, 0)))

    def mismatches(**keywords):
        model = alone(called("torch.nn.functional.embedding", rows, operand(0), **keywords), inputs, constants=(1,))
        return checker.check(Case(model, EAGER)).mismatches

    assert not mismatches()
    assert {(each.symptom.kind, each.wrong_party) for each in mismatches(padding_idx=0)} == {("gradient", "eager")}


def test_a_call_that_rounds_to_float32_is_judged_as_float32(checker):
    rounded = called("Tensor.double", called("Tensor.float", operand(0)))
    verdict = checker.check(Case(alone(rounded, narrows=True, is_derivative=False), AOT))
    assert verdict.checked and not verdict.mismatches


def with_margin_loss():
    # The loss does not depend on x2, so its gradient is what cancellation leaves. The backward takes exact flags.
    loss = called("torch.nn.functional.multilabel_margin_loss", operand(0), called("Tensor.long", operand(1)))
    labels = Input("c1", (3, 7), "constant", values=tuple((3 * i + i // 7) % 5 for i in range(21)))
    inputs = Input("x1", (3, 7)), Input("x2", (), seed=1), labels
    step = TableCall(Invocation(loss, constants=(1,)), ("t1", "c1"), ("t2",))
    return program(call("t1 = add x1 x2"), step, outputs="t2", inputs=inputs)


def test_rounding_noise_is_measured_through_an_op_that_checks_its_operands(checker):
    verdict = checker.check(Case(with_margin_loss(), AOT))
    assert verdict.checked and verdict.ill_conditioned and not verdict.mismatches


def test_a_small_fault_gets_through_that_noise_and_through_float32_inside_a_call(launcher):
    faulty = Checker(launcher)
    faulty.cures = {"fault": SLIGHTLY_WRONG_GRADIENT}
    rounded = called("Tensor.double", called("Tensor.float", operand(0)))
    for model in (with_margin_loss(), alone(rounded, narrows=True, is_derivative=False)):
        mismatches = faulty.check(Case(model, AOT)).mismatches
        assert {(each.symptom.kind, each.wrong_party) for each in mismatches} == {("gradient", "compiled")}
    faulty.restart()


def test_tables_that_cannot_be_read_say_why(tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho 'No module named torch' >&2; exit 1\n")
    python.chmod(0o755)
    with pytest.raises(TablesUnreadable, match=r"No module named torch.*--exclude opinfo"):
        catalog(str(python))


@pytest.mark.slow
def test_programs_hold_the_samples_of_every_kind_inside_regions_and_survive_json(generated):
    held = Counter(name for model in generated for name in features(model, trace(model)))
    assert held["opinfo"] >= 22 and held["complex"] >= 4 and held["moduleinfo"] >= 2
    places = {
        name
        for model in generated
        for step, inside in walk(model.steps)
        if isinstance(step, TableCall)
        for name in inside
    }
    assert {"checkpoint", "forward"} <= places
    assert all(to_python(Program.from_json(model.to_json())) == to_python(model) for model in generated)
    assert all("torch.testing" not in to_python(model) and json.loads(model.to_json()) for model in generated)


@pytest.mark.slow
def test_jax_agrees_with_eager_around_them(checker, generated):
    verdicts = [checker.check(Case(model, EAGER)) for model in generated[:12]]
    assert not [verdict for verdict in verdicts if verdict.mismatches]
    assert sum(verdict.jax_opaque for verdict in verdicts) >= 9


@pytest.mark.slow
def test_inductor_rewrites_attention_patterns_in_their_turns(checker):
    mix = Mix(0, Selection(exclude=("build_kernels",)))
    drawn = (mix.at(index).program for index in range(400) if source_of(0, index)[0] == "tables")
    models = (model for model in drawn if "attention_pattern" in features(model, trace(model)))
    verdicts = (
        checker.check(Case(model, PIPELINES["triton"]), with_jax=False) for model in itertools.islice(models, 6)
    )
    assert any(verdict.fused_attention for verdict in verdicts)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "for_gpu", "is_called"), [("mm integer", False, True), ("mm integer", True, False), ("mm real", True, True)]
)
def test_a_gpu_gets_no_call_that_cuda_lacks(key, for_gpu, is_called):
    selection = Selection(scheduled_entries=(key,), for_gpu=for_gpu)
    models = (seeded_program(0, index, selection, max_steps=1, schedule_ops=False) for index in range(4))
    assert any(model and table_calls(model) for model in models) == is_called


@pytest.mark.slow
def test_every_entry_gets_a_turn():
    turns = {key for turn in range(1200) for key in entries_in_turn(0, turn, sys.executable)}
    assert turns == {key for key, entry in catalog(sys.executable).items() if entry.has_samples}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "reason"),
    [
        ("bernoulli real", "random"),
        ("as_strided real", "strides"),
        ("torch.ops.aten._scaled_dot_product_flash_attention_for_cpu real", "strides"),
        ("half real", "16 bits"),
        ("topk integer", "ties"),
    ],
)
def test_a_sample_whose_result_is_not_settled_is_left_out(key, reason):
    entry = catalog(sys.executable)[key]
    with pytest.raises(InvalidProgram, match=reason):
        adapted(entry, entry.samples[0], Manner())


@pytest.mark.slow
def test_an_operand_is_computed_only_if_any_numbers_will_do():
    def is_free(key):
        entry = catalog(sys.executable)[key]
        sample = max(entry.samples, key=lambda each: len(each.tensors[0].values[0]))
        return not adapted(entry, sample, Manner()).operands[0].values

    assert is_free("fft.rfft real") and is_free("linalg.det complex")
    assert not any(map(is_free, ["linalg.cholesky real", "log real", "searchsorted real"]))


@pytest.mark.slow
def test_the_results_of_an_unsafe_split_share_no_memory():
    (split,) = table_calls(holding("unsafe_split real"))
    assert all("clone" in str(result) for result in split.invocation.results)


def test_the_mask_of_an_unsafe_index_keeps_its_numbers():
    entry = catalog(sys.executable)["_unsafe_masked_index real"]
    assert all(1 in adapted(entry, sample, Manner()).invocation.constants for sample in entry.samples[:3])


@pytest.mark.slow
def test_an_lstm_keeps_the_shapes_of_its_weights_and_is_refused_under_fullgraph(checker):
    model = holding("nn.LSTM module")
    weights = table_calls(model)[0].args[1:]
    smaller = tuple(replace(each, shape=(2,), values=()) if each.name in weights else each for each in model.inputs)
    with pytest.raises(InvalidProgram, match="on these shapes"):
        trace(replace(model, inputs=smaller))
    verdict = checker.check(Case(with_flags(model, ["fullgraph"]), AOT), with_jax=False)
    assert "a graph break where none may be" in verdict.unsupported and not verdict.mismatches


@pytest.mark.slow
def test_an_aten_op_leads_to_the_samples_that_take_its_path():
    samples = [key for each in selections_for(["aten._euclidean_dist"]) for key in each.scheduled_entries]
    assert samples and "compute_mode" in to_python(holding(samples[0])).replace("use_mm", "compute_mode")
    assert not [each for each in selections_for(["aten.mm"], Selection(exclude=("opinfo",))) if each.scheduled_entries]


def test_a_wrong_decomposition_of_an_op_that_only_the_tables_have_is_found(planted):
    fault = """\
import torch
from torch._inductor.decomposition import decompositions
op = torch.ops.aten.sinc.default
plain = decompositions[op]
decompositions[op] = lambda x: plain(x) * 1.001
"""
    worker = planted(fault, pipeline="triton")
    # Only the forward has the op, so Inductor must get the forward.
    model = holding("sinc real", without=("traced_forward", "eager_forward", "transform"))
    (files,) = worker.examine(model, "triton", [], set()).write_ups[:1]
    assert (files.finding.status, files.finding.culprit) == ("new", "decomposition:aten.sinc.default")
    assert len(files.finding.program.steps) == 1 and "torch.sinc" in files.finding.title
