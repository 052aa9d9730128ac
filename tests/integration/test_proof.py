"""Each way to compile nothing is noticed: by the plain program, by a replay and by a repro."""

import os
import subprocess
import sys
from contextlib import closing

import pytest
from builders import FAULTS, STORED, chain
from msgspec.structs import replace

from gradsift.harness.campaign.replay import rerun
from gradsift.harness.report.repro import repro_of
from gradsift.harness.run.checker import Case, Checker
from gradsift.harness.run.pipelines import PIPELINES, BackendConfig
from gradsift.harness.run.processes import Launcher
from gradsift.harness.run.proof import Proof, prove
from gradsift.harness.run.target import Target
from gradsift.harness.store.folder import one_finding

pytestmark = pytest.mark.slow

FINDING = one_finding(STORED)[1]
DISABLED = "torch._dynamo.config.disable = True"
RAISES = """
def compile_graph(*_):
    raise ValueError("the backend met the byte \\udce9 and gave up")
torch._dynamo.output_graph.OutputGraph.call_user_compiler = compile_graph
"""
SUPPRESSED = f"{RAISES}torch._dynamo.config.suppress_errors = True"
SKIPS_SIN = """
convert = torch._dynamo.convert_frame.CatchErrorsWrapper.__call__
def call(self, frame, *more):
    with torch._dynamo.config.patch(disable="sin" in frame.f_code.co_names):
        return convert(self, frame, *more)
torch._dynamo.convert_frame.CatchErrorsWrapper.__call__ = call
"""


@pytest.fixture(scope="module")
def switched(tmp_path_factory):
    """Gives a checker whose processes first run this source. They all come of one import of PyTorch."""
    place = tmp_path_factory.mktemp("switch")
    switch, preload = place / "switch.py", place / "preload.py"
    switch.write_text("")
    hook = f"lambda: exec(open({str(switch)!r}).read(), {{'torch': torch}})"
    preload.write_text(f"import os, torch\nos.register_at_fork(after_in_child={hook})")

    def make(source):
        switch.write_text(source)
        checker.restart()
        return checker

    with closing(Launcher(Target(device="cpu", preloads=(str(preload),), triton=False))) as launcher:
        checker = Checker(launcher)
        yield make


@pytest.mark.parametrize(
    ("pipeline", "switch", "gap"),
    [
        ("aot", "", None),
        ("aot", DISABLED, "nothing was compiled"),
        ("aot", "import os; os.environ['TORCHDYNAMO_DISABLE'] = '1'", "nothing was compiled"),
        ("aot", "torch.compiler.set_stance('force_eager')", "nothing was compiled"),
        ("aot", "torch.compiler.set_stance(force_backend='eager')", "another backend ran in place of aot_eager"),
        ("cpp", "torch.compiler.set_stance(force_backend='aot_eager')", "another backend ran in place of inductor"),
        (
            "aot",
            "import contextlib; torch._dynamo.compiled_autograd._enable = contextlib.nullcontext",
            "compiled autograd did not compile the backward",
        ),
        ("torchscript", DISABLED, None),
        ("torchscript", "torch._C._set_graph_executor_optimize(False)", "nothing was compiled"),
    ],
)
def test_the_plain_program_says_what_was_left_out(switched, pipeline, switch, gap):
    assert prove(switched(switch), PIPELINES[pipeline]) == Proof(gap is None, gap)


def test_an_error_is_never_suppressed_and_is_no_gap(switched):
    checker = switched(SUPPRESSED)
    assert prove(checker, PIPELINES["aot"]) == Proof(False)
    assert "ValueError" in checker.check(Case(chain("sin"), PIPELINES["aot"]), False).mismatches[0].symptom.detail


def test_a_finding_is_gone_only_if_it_was_compiled(switched):
    assert rerun(switched(""), FINDING) == "gone"
    assert rerun(switched(DISABLED), FINDING) == "not run: nothing was compiled"
    forced = switched("torch.compiler.set_stance(force_backend='eager')")
    assert rerun(forced, FINDING).startswith("not run: another backend ran")
    of_sin = replace(FINDING, program=chain("sin"), stage="aot", needs_compiled_autograd=False)
    assert rerun(switched(SKIPS_SIN), of_sin) == "not run: nothing was compiled"


def run_repro(checker, case, tmp_path, preload, **variables):
    (mismatch, *_) = checker.check(case, with_jax=False).mismatches
    (tmp_path / "preload.py").write_text(f"import torch\n{preload}")
    script = repro_of("title", case, mismatch, checker.launcher.build, [str(tmp_path / "preload.py")]).script()
    (tmp_path / "repro.py").write_text(script, encoding="utf-8")
    environment = {**os.environ, "PYTHONIOENCODING": "utf-8:strict", **variables}
    return subprocess.run([sys.executable, tmp_path / "repro.py"], env=environment, capture_output=True, text=True)


def test_a_repro_that_compiled_nothing_exits_125(switched, tmp_path):
    fault = (FAULTS / "compiled_autograd_drops_effect.py").read_text()
    case = Case(FINDING.program, FINDING.config)
    result = run_repro(switched(fault), case, tmp_path, fault, TORCH_COMPILE_DISABLE="1")
    assert result.returncode == 125 and "nothing was compiled" in result.stderr


def test_a_repro_shows_an_error_that_is_suppressed_and_holds_a_lone_surrogate(switched, tmp_path):
    result = run_repro(switched(RAISES), Case(chain("sin"), BackendConfig("eager")), tmp_path, SUPPRESSED)
    assert result.returncode == 1 and "and gave up" in result.stdout, result.stderr
