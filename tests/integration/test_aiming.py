"""What a process under test is seen to reach, and which programs the search finds."""

import inspect
import math
import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from builders import FAULTS, call, chain, logging_in_backward, program
from msgspec.structs import replace

from gradsift.harness.aim.request import make_request
from gradsift.harness.aim.sites import locate
from gradsift.harness.campaign.options import Launchers, make_options
from gradsift.harness.campaign.worker import Worker
from gradsift.harness.errors import CannotRun
from gradsift.harness.run import checker as checking
from gradsift.harness.run.checker import Case
from gradsift.harness.run.marks import Watch
from gradsift.harness.run.pipelines import PIPELINES
from gradsift.harness.store.exercised import Lines

# The comment on a line names it for the tests.
PRELOAD = """\
import functools
import importlib
import sys

import torch
from torch._inductor import config
from torch._inductor.decomposition import decompositions

aten, table = torch.ops.aten, {}


@functools.cache
def half():
    return 0.5  # memoized


def registers():
    return None  # at import


def tanh(x):
    if x.dim() > 6:
        return x  # never
    if "two" not in table:
        table["two"] = 2  # first call
    sys.path.append(__file__.rpartition("/")[0])
    sys.modules["mine"] = sys.modules[__name__]
    importlib.import_module("imported_late")
    return table["two"] * torch.sigmoid(x / half()) - 1  # every call


def replace_negations(graph):
    for node in graph.find_nodes(op="call_function", target=aten.neg.default):
        node.target, node.args = aten.mul.Tensor, (*node.args, -1)


half(), registers()
decompositions[aten.tanh.default] = tanh
config.post_grad_custom_post_pass = replace_negations
"""
LINE = {text.partition("# ")[2]: number for number, text in enumerate(PRELOAD.splitlines(), 1)}


def aimed(worker):
    worker.aiming.take(worker.launchers.locate())
    return worker


def span_of(function):
    lines, first = inspect.getsourcelines(function)
    return f"{inspect.getsourcefile(inspect.unwrap(function))}:{first}-{first + len(lines) - 1}"


@pytest.fixture(scope="module")
def preloaded(tmp_path_factory):
    path = tmp_path_factory.mktemp("preload") / "mine.py"
    path.write_text(PRELOAD)
    path.with_name("imported_late.py").write_text("import mine\nmine.registers()")
    options = make_options(preloads=[str(path)], cover=[str(path)], exclude=["opinfo"], known_file="none", device="cpu")
    with closing(Launchers(options)) as launchers:
        yield aimed(Worker(options, launchers)), str(path)


@pytest.mark.slow
def test_lines_and_passes_count_only_when_a_checked_program_exercises_them(preloaded):
    worker, path = preloaded
    # Nothing needs a gradient, so it is not checked. It fills both of the preload's caches.
    unchecked = program(call("t1 = tanh c1"), call("t2 = scale x1", value=0), inputs=("c1", "x1"), outputs="t1 t2")
    outcome = worker.examine(unchecked, "triton", [], set())
    assert (path, LINE["first call"]) in outcome.marks and not (outcome.exercised or outcome.lines)
    outcome = worker.examine(chain("tanh"), "triton", [], set())
    assert {name for name, line in LINE.items() if name and line in outcome.lines[path]} == {
        *("memoized", "first call", "every call")
    }
    the_pass = "pass:post_grad_custom_post_pass"
    assert set(outcome.exercised) == {"cover", "decomposition:aten.tanh.default", the_pass}
    assert f"{the_pass}:changed_graph" in worker.examine(chain("neg"), "triton", [], set()).exercised


def test_ops_are_seen_before_and_after_decomposition_and_no_others(checker):
    held = ["aten.linear", "aten.silu.default", "aten.silu_backward", "aten.mul_.Tensor", "aten.addmm", "aten.sigmoid"]
    # Inductor traces a softmax as it sets up its patterns, and fake tensors run prims.
    absent = ["aten.mul_.Scalar", "aten.amax", "aten.cos", "prims.mul", "aten.softmax"]
    steps = [call("t1 = linear x1 w1 x1"), call("t2 = silu t1"), call("mul_ t2 x1")]
    case = Case(program(*steps, inputs=("x1", "w1"), shape=(3, 3), outputs="t2"), PIPELINES["triton"])
    assert checker.probe(case, Watch([*held, *absent])) == set(held)


def test_a_decomposition_that_only_infers_shapes_has_not_run(launcher, checker):
    from torch._decomp import decompositions

    request = make_request([], [span_of(decompositions.silu_backward)], False)
    (site,) = locate(request, launcher, None).sites
    assert site.ops[0] == ["aten.silu_backward.default", "aten.silu_backward.grad_input"]
    file = "torch/_decomp/decompositions.py"
    watch = Watch([], {file: [line for _, line in site.goals]}, {file: decompositions.__file__})
    assert checker.probe(Case(chain("silu"), PIPELINES["aot"]), watch) == set()
    assert checker.probe(Case(chain("silu"), PIPELINES["triton"]), watch) == site.goals


def test_code_that_dynamo_has_rewritten_is_traced_without_harm(checker):
    from torch._dynamo import eval_frame

    watch = Watch([], {"eval_frame": list(range(5000))}, {"eval_frame": eval_frame.__file__})
    with mock.patch.object(checker, "watch", watch):
        case = Case(logging_in_backward("record"), PIPELINES["aot"])
        checker.forget()
        verdict = checker.check(case, with_jax=False)
        assert verdict.checked and not verdict.mismatches and checker.marks(case)


@pytest.mark.parametrize(
    ("focus", "cover", "cause"),
    [
        (["aten.gelu_backwards"], [], "no op named 'aten.gelu_backwards'; did you mean 'aten.gelu_backward'"),
        (["aten.add.tensor"], [], "did you mean 'aten.add.Tensor'"),
        ([], ["torch/_inductor/lowerings.py"], "cannot read .*lowerings.py"),
        ([], ["torch/version.py"], "no line there runs once the file is imported"),
        ([], ["torch/version.py:900-901"], "that file has only"),
        ([], ["changed"], "no Python code of .* differs"),
    ],
)
def test_what_this_torch_lacks_is_refused(launcher, focus, cover, cause):
    with pytest.raises(CannotRun, match=cause):
        locate(make_request(focus, cover, True), launcher, launcher)


def test_changed_lines_are_aimed_at_through_their_function(launcher, tmp_path):
    torch = Path(launcher.build.folders[0])
    for entry in torch.iterdir():
        if entry.name != "_decomp":
            (tmp_path / entry.name).symlink_to(entry)
    file = shutil.copytree(torch / "_decomp", tmp_path / "_decomp") / "decompositions.py"
    source = file.read_text()
    file.write_text(source.replace("def silu_backward(", "def silu_gradient(") + "# A comment.\n")
    baseline = SimpleNamespace(build=replace(launcher.build, folders=(str(tmp_path),)))
    aim = locate(make_request([], ["changed"], True), launcher, baseline)
    header = source[: source.index("def silu_backward(")].count("\n") + 1
    assert aim.covered == {"torch/_decomp/decompositions.py": Lines([], [header + 1], [header])}
    assert "aten.silu_backward.default" in aim.sites[0].ops[0]


@pytest.mark.slow
def test_the_search_leads_from_a_changed_function_to_its_bug(planted):
    fault = FAULTS / "decomposition_ignores_slope.py"
    worker = aimed(planted(fault, pipeline="triton", cover=[str(fault)], exclude=["opinfo"]))
    outcomes = (worker.check_aimed(0, index, "triton", [], set(), math.inf) for index in range(6))
    found = next(outcome for outcome in outcomes if outcome.unexplained)
    assert "op:leaky_relu" in found.constructs and found.unexplained.mismatch.symptom.kind == "gradient"


@pytest.mark.slow
def test_the_search_finds_an_op_that_only_a_decomposition_makes(preloaded):
    launchers = preloaded[0].launchers
    options = replace(preloaded[0].options, request=make_request(["aten._unsafe_index"], [], False))
    worker = Worker(options, launchers)
    worker.aiming.take(locate(options.request, launchers.main, None))
    outcomes = (worker.check_aimed(0, index, "triton", [], set(), math.inf) for index in range(3))
    assert any("aten._unsafe_index" in outcome.exercised for outcome in outcomes)


SPINS = """
import torch

@wrap(torch._dynamo.symbolic_convert.InstructionTranslator, "run")
def run(original, self):
    while True:
        with torch._dynamo.utils.dynamo_timed("phase") if {progresses} else memoryview(b""):
            sum(range(10**5))
"""


@pytest.mark.slow
@pytest.mark.parametrize("progresses", [True, False])
def test_an_aimed_run_gives_up_on_a_slow_compile_and_still_reports_a_hang(launcher, monkeypatch, progresses):
    monkeypatch.setattr(checking, "_WORTH_WHEN_AIMING", 1)
    monkeypatch.setattr(checking, "_LIMIT", 2)
    checker = checking.Checker(launcher)
    checker.cures = {f"spins {progresses}": SPINS.format(progresses=progresses)}
    checker.watch = Watch(lines={"here": [1]}, paths={"here": __file__})
    verdict = checker.check(Case(chain("sin"), PIPELINES["aot"]), with_jax=False)
    assert not verdict.checked and bool(verdict.unsupported) == progresses
    assert [each.symptom.kind for each in verdict.mismatches] == ([] if progresses else ["hang"])
