import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

import psutil
import pytest
from models import FAULTS, STORED
from msgspec.structs import replace

from gradsift.harness.console import replay_table
from gradsift.harness.folder import one_finding
from gradsift.strategies.program import count_steps
from gradsift.strategies.seeded import seeded_program

ROOT = Path(__file__).parents[1]
QUICK = ["--pipeline=aot", "--workers=1", "--known=none", "--device=cpu"]


def refused(result, cause):
    assert result.returncode == 2
    assert cause in result.stderr and result.stderr.count("\n") == 1, result.stderr


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["fuzz", "--max-examples=0"], "--max-examples"),
        (["fuzz", "--pipeline=tritn"], "tritn"),
        (["fuzz", "--focus=checkpiont"], "no construct or op named 'checkpiont'; did you mean 'checkpoint'?"),
        (
            ["generate", "--focus=reentrant", "--exclude=checkpoint"],
            "reentrant cannot be drawn while checkpoint is excluded",
        ),
        (["fuzz", "--nonsense"], "--nonsense"),
        (["fuzz", "--python=/no/such/python"], "no Python interpreter at /no/such/python"),
        (["fuzz", "--baseline=/no/such/python"], "no Python interpreter"),
        (["fuzz", "--preload=missing.py"], "missing.py is not a file"),
        (["fuzz", "--known=missing.toml"], "cannot read missing.toml"),
        (["fuzz", "--out=/dev/null/out"], "cannot write to /dev/null/out"),
        (["replay", "missing"], "missing does not exist"),
        (["accept", "."], "holds no finding.json"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(gradsift, args, cause):
    refused(gradsift(*args), cause)


def test_an_unfit_machine_is_one_line_and_exit_2(gradsift, tmp_path):
    venv.create(tmp_path / "bare")
    refused(gradsift("fuzz", *QUICK, "--python=bare/bin/python"), "needs torch and numpy")
    (tmp_path / "broken.py").write_text("1 / 0")
    refused(gradsift("fuzz", *QUICK, "--preload=broken.py"), "broken.py raised ZeroDivisionError")
    no_gpu = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    refused(gradsift("fuzz", "--workers=1", "--device=cuda", env=no_gpu), "sees no GPU")
    no_compiler = {**os.environ, "CXX": "/no/such/compiler"}
    refused(gradsift("fuzz", *QUICK, "--pipeline=cpp", env=no_compiler), "needs a C++ compiler")


def test_a_run_on_known_bugs_is_quiet_and_counts_what_it_did(gradsift, tmp_path):
    chosen = ["--focus=tanh", "--exclude=hook"]
    result = gradsift("fuzz", "--seed=0", "--max-examples=3", "--workers=1", "--out=out", *chosen)
    assert (result.returncode, result.stderr) == (0, "")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert json.loads((tmp_path / "out/runs" / summary["run"] / "summary.json").read_text()) == summary
    assert (summary["format"], summary["seed"], summary["programs"], summary["invalid"]) == (1, 0, 3, 0)
    assert min(summary[count] for count in ("checked", "compiled_autograd", "triton_kernels", "jax_checked")) >= 2
    assert summary["cpu_seconds"] > 0 and summary["steering"]
    assert summary["constructs"]["op:tanh"] == 3 and "hook" not in summary["constructs"]
    assert "drawn: pointwise 3" in result.stdout


def test_an_interrupted_run_exits_130_with_its_summary_and_no_process_left(gradsift, tmp_path):
    command = [Path(sys.executable).with_name("gradsift"), "fuzz", *QUICK, "--out=out"]
    # A test run that was started in the background ignores SIGINT, and its children would too.
    heed = "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", heed, *command], cwd=tmp_path, **pipes) as run:
        assert "seed" in run.stdout.readline()
        refused(gradsift("fuzz", *QUICK, "--out=out"), "another run is using out")
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(signal.SIGINT)
        assert run.wait() == 130
    assert json.loads((tmp_path / "out/summary.json").read_text())["format"] == 1

    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    for _ in range(300):
        if any(map(running, children)):
            time.sleep(0.1)
    assert not any(map(running, children))


def test_a_stored_finding_replays_shrinks_and_never_runs_its_preload_unasked(gradsift, tmp_path):
    place = shutil.copytree(STORED, tmp_path / "finding")
    before = json.loads((place / "finding.json").read_text())
    fault = f"--preload={FAULTS / 'compiled_autograd_drops_effect.py'}"

    clean = gradsift("replay", "finding", "--device=cpu")
    assert clean.returncode == 0 and "gone" in clean.stdout and "Pass --preload" in clean.stdout
    faulty = gradsift("replay", "finding", fault, "--device=cpu")
    assert faulty.returncode == 1 and "shows" in faulty.stdout

    assert gradsift("shrink", "finding", fault, "--device=cpu").returncode == 0
    after = json.loads((place / "finding.json").read_text())
    assert after["steps"] < before["steps"]
    assert [after[key] for key in ("id", "first_seen", "kind")] == [before[key] for key in ("id", "first_seen", "kind")]


def test_the_replay_table_has_a_column_for_each_build(launcher):
    builds = [replace(launcher.build, torch=version) for version in ("2.11.0", "2.16.0")]
    header, row = replay_table([one_finding(STORED)[1]], [(builds[0], ["shows"]), (builds[1], ["gone"])]).splitlines()
    assert (row.index("shows"), row.index("gone")) == (header.index("2.11.0"), header.index("2.16.0"))


def test_doctor_passes_here(gradsift):
    result = gradsift("doctor", "--pipeline=triton")
    assert result.returncode == 0 and "runtime scalars" in result.stdout


def test_a_failing_property_prints_the_minimal_program_and_its_repro(tmp_path):
    firsts = enumerate(seeded_program(seed, 0, rota=False) for seed in itertools.count())
    seed = next(seed for seed, first in firsts if first and count_steps(first) < 5 and "tanh" in first.to_json())
    fault = FAULTS / "shared_wrong_derivative.py"
    options = [f"preload={fault}", f"seed={seed}", "pipeline=aot", "known=none", f"out={tmp_path}"]
    command = [sys.executable, "-m", "pytest", "-x", "-m", "live", *(f"--gradsift-{option}" for option in options)]
    result = subprocess.run([*command, "-p", "no:cacheprovider"], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1
    assert "gradsift: testing torch" in result.stdout and "t1 = x1.tanh()" in result.stdout
    assert any(str(repro) in result.stdout for repro in tmp_path.glob("findings/*/repro.py"))


def test_the_wheel_works_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "gradsift-out", "*.egg-info"))
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source, check=True, capture_output=True
    )
    shutil.unpack_archive(next(source.glob("dist/*.whl")), tmp_path / "site", "zip")
    script = """
import gradsift.harness.cli as cli, gradsift.harness.known as known, gradsift.harness.subject.launcher, sys
print(known.SHIPPED, len(known.load(None)), "torch" in sys.modules, file=sys.stderr)
cli.gradsift(["generate", "--seed=3", "--max-examples=2"])
"""
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    shipped, entries, torch_was_imported = result.stderr.split()
    assert Path(shipped).is_relative_to(tmp_path / "site") and int(entries) > 0 and torch_was_imported == "False"
    assert result.stdout.count("def model(") == 2
