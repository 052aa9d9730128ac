"""The whole job through the command line: faults planted in real PyTorch are found, shrunk and reproduced."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from builders import FAULTS, ROOT

from gradsift.strategies.generate.swarm import RATED

# Blind, a hunt takes minutes, and meets PyTorch's own bugs first. ci/planted.py does that.
PLAIN = [
    f"--exclude={name}"
    for name in (*(each.name for each in RATED), "write", "checkpoint", "attention", "module", "convolution")
]
CASES = {
    "lowering_wrong_sigmoid": (
        "triton",
        ["--focus=sigmoid", *PLAIN],
        {"stage": "inductor", "culprit": "lowerings:sigmoid", "needs_triton": False},
    ),
    "compiled_autograd_drops_effect": (
        "aot",
        ["--focus=function", "--focus=record", *PLAIN],
        {"stage": "compiled_autograd", "kind": "effect", "needs_compiled_autograd": True},
    ),
    "shared_wrong_derivative": ("aot", PLAIN, {"stage": "eager", "kind": "gradient", "wrong_party": "both"}),
}
QUICK = "compiled_autograd_drops_effect"


def exit_code(script):
    return subprocess.run([sys.executable, script], capture_output=True).returncode


@pytest.mark.parametrize(
    "name", [name if name == QUICK else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
def test_a_planted_fault_is_found_shrunk_and_reproduced(name, gradsift, tmp_path):
    pipeline, hints, expected = CASES[name]
    fault = tmp_path / 'it\'s a "fault".py'
    shutil.copy(FAULTS / f"{name}.py", fault)
    options = ["--seed=0", "--workers=1", "--max-failures=1", "--max-examples=200", "--device=cpu", "--out=out"]
    options += hints
    result = gradsift("fuzz", "--preload", fault.name, "--pipeline", pipeline, *options)
    assert (result.returncode, result.stderr) == (1, "")

    (found,) = json.loads((tmp_path / "out/summary.json").read_text())["new"]
    place = tmp_path / "out/findings" / found
    finding = json.loads((place / "finding.json").read_text())
    assert {key: finding[key] for key in expected} == expected
    assert finding["steps"] <= 4 and finding["hits"] == 1
    assert f"out/findings/{found}/repro.py" in result.stdout
    assert finding["source"].partition("def run")[0] in (place / "repro.py").read_text()
    assert finding["stage"] == "eager" or any(place.glob("graphs/*aot_backward.py"))

    script = re.sub(r"# Set-up begins.*# Set-up ends", "", (place / "repro.py").read_text(), flags=re.DOTALL)
    assert sum(bool(line) for line in script.splitlines()) <= 50
    assert exit_code(place / "repro.py") == 1
    fault.write_text("")
    assert exit_code(place / "repro.py") == 0
    if finding["stage"] == "eager":
        fault.unlink()
        assert exit_code(place / "repro.py") == 125


@pytest.mark.slow
def test_a_sweep_shrinks_a_fault_once_and_knows_it_in_every_larger_program(gradsift, tmp_path):
    options = ["--size=2", "--focus=add_scaled", "--max-examples=8", "--seed=0", "--workers=1", "--out=out", *PLAIN]
    fault = FAULTS / "dynamo_drops_keyword.py"
    result = gradsift("sweep", "--preload", fault, "--pipeline=aot", "--device=cpu", "--known=none", *options)
    assert (result.returncode, result.stderr) == (1, "")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    (found,) = summary["new"]
    assert summary["found_by"] == {found: "sweep"}
    assert summary["space"]["1"]["run"] == summary["space"]["1"]["programs"] == 2
    assert summary["space"]["2"]["run"] == 6 and summary["hits"][found] >= 6
    assert exit_code(tmp_path / "out/findings" / found / "repro.py") == 1


@pytest.mark.slow
def test_the_script_that_measures_sensitivity_runs():
    run = subprocess.run([sys.executable, ROOT / "ci/sensitivity.py", "--programs=1"], capture_output=True, text=True)
    assert run.returncode == 0 and "| float64 | large | 0 | 1 | 1 | 1 |" in run.stdout, run.stdout + run.stderr
