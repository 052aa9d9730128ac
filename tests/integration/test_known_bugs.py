"""Faults planted in real PyTorch get past the shipped known bugs, and a user's own entries work as the docs say."""

import math
from contextlib import closing

import pytest
from builders import (
    FAULTS,
    FLEX,
    FORWARD_MODE,
    LAYERED,
    SCANNED,
    WEIGHTED,
    acting,
    call,
    chain,
    function,
    logging_in_backward,
    program,
)

from gradsift.harness.campaign.options import make_options
from gradsift.harness.campaign.worker import Worker
from gradsift.harness.run import checker as checking
from gradsift.harness.run.checker import Case, Checker
from gradsift.harness.run.pipelines import PIPELINES, BackendConfig
from gradsift.harness.run.processes import Launcher
from gradsift.harness.run.target import Target
from gradsift.harness.store import known_file
from gradsift.harness.store.folder import store
from gradsift.harness.triage.known import ACTIVE
from gradsift.strategies.constructs.declared.regions.checkpoint import Checkpoint
from gradsift.strategies.constructs.declared.regions.function import Function
from gradsift.strategies.ir.program import Input, Optimizer, Schedule
from gradsift.strategies.ir.steps import Block

pytestmark = pytest.mark.slow

TWO = ("x1", "x2")
TRANSPOSED = chain("sin", inputs=(Input("x1", (2, 3), transposed=True),))
TALLIES = program(
    function([call("t1 = sin x1")], "t1", "t2", [call("tally g1 buf1")], {"x1": "g1"}),
    outputs="t2",
    inputs=("x1", "buf1"),
)
TWO_WAYS = Function(
    (call("t1 = sin x1"), call("t2 = cos x2")),
    ("t1", "t2"),
    ("t3", "t4"),
    ("g1", "g2"),
    (call("t5 = neg g1"), call("t6 = scale g2", value=3)),
    (("x1", "t5"), ("x2", "t6")),
)
WHOLE = Checkpoint((call("t1 = sin x1"), call("t2 = gram t1"), call("t3 = sin t2")))
BOTH_WAYS = program(
    call("t1 = nn_rnn x1 w1 w2 w3 w4", bidirectional=True),
    outputs="t1",
    inputs=("x1", "w1", "w2", "w3", "w4"),
    shape=(3, 3),
)
SHOWN_BY = {
    "attention_pattern_drops_scale": program(
        call("t1 = written_attention x1 x2 x3", scale=3.0),
        outputs="t1",
        inputs=(*TWO, "x3"),
        shape=(2, 2, 3, 4),
        dtype="float32",
    ),
    "collective_not_waited_for": chain("sin", "all_reduce", "cos"),
    "ddp_cuts_gradient_between_buckets": acting(WEIGHTED, "ddp"),
    "dynamo_misses_global_guard": acting(
        program(call("t1 = times_global x1", form="attribute"), outputs="t1"), "new_globals"
    ),
    "flex_attention_backward_ignores_scale": FLEX,
    "forward_mode_swaps_tangent": FORWARD_MODE,
    "nested_region_reuses_first_weights": LAYERED,
    "optimizer_drops_state_update": acting(chain("sin"), optimizer=Optimizer("Adam")),
    "recurrent_layer_ignores_direction": BOTH_WAYS,
    "scan_backward_reads_backwards": SCANNED,
    "second_forward_overwrites_saved": acting(WEIGHTED, "two_forwards"),
    "compiled_autograd_breaks_layout": TRANSPOSED,
    "compiled_autograd_drops_effect": logging_in_backward("record"),
    "compiled_autograd_drops_mutation": TALLIES,
    "compiled_autograd_ignores_strides": TRANSPOSED,
    "compiled_autograd_overwrites_gradient": program(call("t1 = sin x1"), outputs="t1 x1"),
    "compiled_autograd_skips_hook": program(
        Block("before", (call("hook_scale x1", value=3),)), call("t1 = sin x1"), outputs="t1"
    ),
    "compiled_autograd_swaps_cotangents": program(call("t1 = sin x1"), call("t2 = cos x1"), outputs="t1 t2"),
    "constant_output_requires_grad": program(
        call("t1 = sin x1"), call("t2 = sin c1"), outputs="t1 t2", inputs=("x1", "c1")
    ),
    "decomposition_ignores_slope": program(call("t1 = leaky_relu x1", slope=0.2), outputs="t1"),
    "dynamo_drops_keyword": program(call("t1 = add_scaled x1 x2", value=2), outputs="t1", inputs=TWO),
    "dynamo_misses_scalar_guard": program(
        call("t1 = times_scalar x1 s1"), outputs="t1", inputs=("x1", Input("s1", (), "scalar"))
    ),
    "dynamo_swaps_function_gradients": program(TWO_WAYS, outputs="t3 t4", inputs=TWO),
    "functionalization_skips_copy_back": program(
        call("sin_ c1"), call("t1 = sin x1"), outputs="t1", inputs=("x1", "c1")
    ),
    "functionalization_view_loses_offset": program(call("t1 = select x1", dim=0, at=1), outputs="t1"),
    "hang_in_partitioner": program(call("t1 = tril x1", k=0), outputs="t1"),
    "lowering_scatter_overwrites": program(call("t1 = index_add x1 x2", dim=0, index=(0, 0)), outputs="t1", inputs=TWO),
    "lowering_slightly_off": chain("cos"),
    "lowering_wrong_sigmoid": chain("sigmoid"),
    "output_alias_copied": chain("alias"),
    "partitioner_drops_backward_mutation": TALLIES,
    "partitioner_ignores_checkpoint": program(WHOLE, outputs="t3", schedule=Schedule(actions=("outer_saved_hooks",))),
    "partitioner_swaps_saved": program(call("t1 = mul x1 x2"), outputs="t1", inputs=TWO),
    "pass_removes_abs": chain("abs"),
    "segfault_in_lowering": program(call("t1 = cumsum x1", dim=0), outputs="t1"),
    "shared_wrong_derivative": chain("tanh"),
    "triton_masked_value_lost": program(call("t1 = pad x1", before=1, after=0, value=2), outputs="t1", shape=(2,)),
    "triton_minimum_is_maximum": program(call("t1 = minimum x1 x2"), outputs="t1", inputs=TWO),
}
CONFIGS = {
    "eager": BackendConfig(None),
    "dynamo": BackendConfig("eager"),
    "aot": BackendConfig("aot_eager"),
    "compiled_autograd": PIPELINES["aot"],
    "decomposition": BackendConfig("aot_eager_decomp_partition"),
    "inductor": BackendConfig("inductor", False, "triton"),
}
# One import of torch serves every fault: each new process under test runs the one that a file names.
PLANTS_AT_FORK = """
import os, pathlib, runpy
launcher = os.getpid()
os.register_at_fork(
    after_in_child=lambda: os.getppid() == launcher and kept.append(runpy.run_path(pathlib.Path({0!r}).read_text()))
)
kept = []
"""


def test_every_planted_fault_shows_with_all_cures_on(tmp_path, monkeypatch):
    chosen, preload = tmp_path / "chosen", tmp_path / "preload.py"
    preload.write_text(PLANTS_AT_FORK.format(str(chosen)))
    (tmp_path / "none.py").touch()
    chosen.write_text(str(tmp_path / "none.py"))
    assert set(SHOWN_BY) == {path.stem for path in FAULTS.glob("*.py")}
    missed = []
    with closing(Launcher(Target(device="cpu", preloads=(str(preload),)))) as launcher:
        cured, cases = Checker(launcher), {}
        cured.cures = {known.entry.name: known.entry.cure for known in known_file.load(None) if known.entry.cure}
        for name, model in SHOWN_BY.items():
            stage = (FAULTS / f"{name}.py").read_text().removeprefix('"""').partition(":")[0]
            cases[name] = Case(model, CONFIGS[stage])
            assert not cured.check(cases[name], with_jax=stage == "eager").mismatches, name
        assert not launcher.build.torch.startswith("2.14.") or not cured.misfits
        for name, case in cases.items():
            chosen.write_text(str(FAULTS / f"{name}.py"))
            cured.restart()
            monkeypatch.setattr(checking, "_LIMIT", 8 if name.startswith("hang") else 30)
            missed += [] if cured.check(case, with_jax=not case.config.backend).mismatches else [name]
    assert not missed


NEGATES_COMPILED = """
import torch
from torch._functorch import partitioners

def extract(*args, plain=partitioners._extract_fwd_bwd_modules, **kwargs):
    forward, backward = plain(*args, **kwargs)
    for node in backward.graph.find_nodes(op="call_function", target=torch.ops.aten.hardsigmoid_backward.default):
        with backward.graph.inserting_before(node):
            node.update_arg(0, backward.graph.call_function(torch.ops.aten.neg.default, node.args[:1]))
    backward.recompile()
    return forward, backward

partitioners._extract_fwd_bwd_modules = extract
"""
SHRINKS_EVERYWHERE = """
import torch

library = torch.library.Library("aten", "IMPL")
library.impl("hardsigmoid_backward", lambda grad, x: grad * (x.abs() < 3) / 6.006, "Autograd")
"""


@pytest.mark.parametrize(
    ("fault", "stage"), [(NEGATES_COMPILED, "aot"), (SHRINKS_EVERYWHERE, "eager")], ids=["aot", "eager"]
)
def test_the_known_rounding_of_hardsigmoid_hides_no_fault_in_it(planted, fault, stage):
    outcome = planted(fault, known_file=None).examine(chain("sin", "hardsigmoid"), "aot", [], set())
    (new,) = (files.finding for files in outcome.write_ups if files.finding.status == "new")
    assert (new.kind, new.stage, new.steps) == ("gradient", stage, 1)


def test_a_cure_that_has_just_mended_an_alike_program_hides_no_fault(planted, tmp_path, monkeypatch):
    monkeypatch.setenv("GRADSIFT_CACHE_DIR", str(tmp_path / "cache"))
    worker = planted(FAULTS / "compiled_autograd_overwrites_gradient.py", known_file=None)
    steps = call("t1 = add x1 c1"), call("t2 = square t1"), call("scale_ c1", value=2)
    known, both = (
        worker.check(program(*steps, outputs=outputs, inputs=("x1", "c1")), "aot", [], set(), math.inf)
        for outputs in ("t2", "t2 x1")
    )
    assert not known.pending and both.pending and set(both.hits) == set(known.hits)
    # Nothing that is proved with a preload is remembered.
    assert not (tmp_path / "cache").exists()


FAULT = (FAULTS / "dynamo_drops_keyword.py").read_text()
CURE = """\
import sys
from torch._dynamo.output_graph import OutputGraph

patch(OutputGraph, "call_user_compiler", sys.modules[OutputGraph.call_user_compiler.__module__].call_user_compiler)
"""


def test_a_users_cure_is_accepted_with_its_finding_and_then_covers_other_ops(planted, gradsift_here, tmp_path):
    worker = planted(FAULT)
    (files,) = worker.examine(SHOWN_BY["dynamo_drops_keyword"], "aot", [], set()).write_ups
    assert files.finding.errors
    store(tmp_path / "finding", files)
    (tmp_path / "cure.py").write_text(CURE)
    assert gradsift_here("accept", "finding", "--cure", "cure.py", "--known", "cured.toml").returncode == 0
    assert gradsift_here("accept", "finding", "--known", "plain.toml").returncode == 0

    def check(file, model):
        informed = Worker(make_options(pipelines=["aot"], known_file=str(tmp_path / file)), worker.launchers)
        return informed.check(model, "aot", [], {files.finding.signature}, math.inf)

    steps = call("t1 = sin x1"), call("t2 = add_scaled t1 x2", value=3), call("t3 = cos t2")
    alike = program(*steps, outputs="t3", inputs=TWO)
    other = program(call("t1 = addmm x1 x2 x1", beta=2, alpha=3), outputs="t1", inputs=TWO, shape=(2, 2))
    for file, model in (("plain.toml", alike), ("cured.toml", other)):
        outcome = check(file, model)
        assert (list(outcome.hits), outcome.pending) == ([files.finding.signature], None)
    assert outcome.standings[files.finding.id].cure == ACTIVE
    assert check("plain.toml", other).pending
