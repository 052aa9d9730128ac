"""The examples, run as a user would: from an installed wheel, outside the checkout, and with a mistake planted."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from builders import FAULTS, PLAIN, ROOT, chain, refused

from gradsift.harness.errors import CannotRun
from gradsift.harness.run import user_ops
from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import PIPELINES
from gradsift.harness.run.user_ops import load_ops
from gradsift.harness.store.folder import Folder

pytestmark = pytest.mark.slow

CLI = ["-c", "from gradsift.harness.cli import main; main()"]
QUICK = ["--workers=1", "--device=cpu", "--seed=0", "--out=out", *PLAIN]


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    place = tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns(".*", "build", "gradsift-*", "*.egg-info")
    source = shutil.copytree(ROOT, place / "source", ignore=ignored)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    shutil.unpack_archive(next(source.glob("dist/*.whl")), place / "site", "zip")
    return place / "site"


@pytest.fixture
def python(site, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    environment = {**os.environ, "PYTHONPATH": str(site)}
    return lambda *args: subprocess.run(
        [sys.executable, *map(str, args)], cwd=tmp_path, env=environment, capture_output=True, text=True
    )


def spoil(path, right, wrong):
    assert right in path.read_text()
    path.write_text(path.read_text().replace(right, wrong))


def only_finding(tmp_path):
    folder = Folder(tmp_path / "out")
    (finding,) = (finding for finding in folder.findings.values() if finding.status == "new")
    return finding, folder.place(finding) / "repro.py"


def test_a_pytest_run_that_does_not_use_the_plugin_imports_little(python, site, tmp_path):
    (tmp_path / "test_other.py").write_text(f"""
import sys

def test_imports():
    assert sys.modules["gradsift.harness.pytest_plugin"].__file__.startswith({str(site)!r})
    assert not {{"torch", "jax", "numpy", "msgspec"}} & sys.modules.keys()
""")
    result = python("-m", "pytest", "test_other.py")
    assert result.returncode == 0 and "gradsift findings" not in result.stdout, result.stdout


@pytest.mark.parametrize(
    ("option", "cause"),
    [("pipeline=tritn", "one of triton,"), ("device=tpu", "tpu"), ("max-examples=0", "at least 1")],
)
def test_a_bad_pytest_option_is_a_usage_error(tmp_path, capsys, option, cause):
    assert pytest.main([str(tmp_path), f"--gradsift-{option}"]) == pytest.ExitCode.USAGE_ERROR
    assert cause in capsys.readouterr().err


def test_own_properties_and_model_pass(python):
    options = ["--gradsift-pipeline=aot", "--gradsift-device=cpu", "--gradsift-max-examples=3"]
    result = python("-m", "pytest", "test_own_property.py", "test_own_model.py", *options)
    assert result.returncode == 0 and "3 passed" in result.stdout, result.stdout
    assert re.search(r"aot: \d+ programs, \d+ compiled, [1-9]\d* checked", result.stdout)


def test_a_failing_property_under_xdist_prints_the_minimal_program_and_a_summary(python, tmp_path):
    options = [f"preload={FAULTS / 'shared_wrong_derivative.py'}", "pipeline=aot", "device=cpu", "out=out"]
    result = python("-m", "pytest", "-n1", "-k", "checkpointed", *(f"--gradsift-{option}" for option in options))
    failure, _, summary = result.stdout.partition("gradsift findings")
    assert result.returncode == 1 and only_finding(tmp_path)[0].source in failure, result.stdout
    assert str(only_finding(tmp_path)[1]) in summary and only_finding(tmp_path)[0].steps == 1


def test_own_ops_are_generated_and_jax_finds_a_wrong_backward(python, tmp_path):
    options = ["fuzz", "--ops=own_ops.py", "--pipeline=aot", *QUICK]
    result = python(*CLI, *options, "--focus=gate", "--focus=centre", "--focus=triple", "--max-examples=3")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (result.returncode, summary["checked"]) == (0, 3), result.stderr
    assert {"op:gate", "op:centre", "op:triple"} <= summary["constructs"].keys()

    spoil(tmp_path / "own_ops.py", "1 - y.tanh() ** 2", "1 - y.tanh()")
    result = python(*CLI, *options, "--exclude=centre", "--focus=gate", "--max-failures=1", "--max-examples=20")
    finding, repro = only_finding(tmp_path)
    assert (result.returncode, finding.stage, finding.steps) == (1, "eager", 1) and "own_gate(" in finding.source
    refused(python(*CLI, "replay", "out"), "needs --ops")
    spoil(tmp_path / "own_ops.py", "(1 - y.tanh())", "(1 - y.tanh() ** 2)")
    assert python(repro).returncode == 0


def test_a_mistake_in_declaring_an_op_is_named(tmp_path):
    mistakes = {
        "{}": "declares no op",
        '{"mine": {"troch": torch.sin}}': "unknown field `troch`",
        '{"mine": {"torch": 3}}': "`torch` must be a function",
        '{"sin": {"torch": torch.sin}}': "has this name already",
        '{"my op": {"torch": torch.sin}}': "op 'my op'",
        '{"mine": {"torch": torch.add}}': "raised TypeError",
        "sys.exit(0)": "it called sys.exit",
        '{"mine": {"torch": lambda x: sys.exit(0)}}': "raised SystemExit",
        '{"mine": {"torch": torch.sin, "jax": lambda x: sys.exit(0)}}': "`jax` or its backward raised SystemExit",
        '{"mine": {"torch": lambda x: x.float()}}': "must give float64",
        '{"mine": {"torch": torch.sin_}}': "must return a new tensor",
        '{"mine": {"torch": torch.sin, "jax": torch.sin}}': "`jax` or its backward raised",
        '{"mine": {"torch": torch.sin, "jax": lambda x: x.sum()}}': "`jax` gives shape",
        '{"mine": {"torch": torch.sin, "lacks": ["flaot16"]}}': "'flaot16', which is no construct",
    }
    for number, (table, cause) in enumerate(mistakes.items()):
        (path := tmp_path / f"ops{number}.py").write_text(f"import sys, torch\nGRADSIFT_OPS = {table}")
        with pytest.raises(CannotRun, match=cause):
            load_ops([str(path)])


def test_an_ops_file_that_hangs_is_named(tmp_path, monkeypatch):
    # The limit is not to fall in the middle of this import.
    import torch._dynamo  # noqa: F401

    monkeypatch.setattr(user_ops, "START_SECONDS", 0.1)
    (path := tmp_path / "ops.py").write_text("import signal; signal.pause()")
    with pytest.raises(CannotRun, match=r"ops\.py raised TimeoutError: it did not load"):
        load_ops([str(path)])


def test_a_mistake_in_own_backend_is_blamed_on_it(python, tmp_path):
    spoil(tmp_path / "own_backend.py", "-1)", "-2)")
    options = ["--pipeline=aot", "--preload=own_backend.py", "--backend=no_negations", "--focus=neg", *QUICK]
    assert python(*CLI, "fuzz", *options, "--max-failures=1", "--max-examples=20").returncode == 1
    # A backend has no culprit to tell duplicates by, so each op whose backward negates is a finding of its own.
    folder = Folder(tmp_path / "out")
    new = [finding for finding in folder.findings.values() if finding.status == "new"]
    assert {(f.stage, f.backend, f.needs_compiled_autograd) for f in new} == {("backend", "no_negations", False)}
    spoil(tmp_path / "own_backend.py", "-2)", "-1)")
    assert python(folder.place(new[0]) / "repro.py").returncode == 0


def test_own_pass_is_under_test(planted):
    text = (ROOT / "examples" / "own_pass.py").read_text()
    case = Case(chain("sin", "neg"), PIPELINES["triton"])
    verdicts = [planted(each, pipeline="triton").checker.check(case) for each in (text, text.replace("-1)", "-2)"))]
    assert [bool(verdict.mismatches) for verdict in verdicts] == [False, True]
