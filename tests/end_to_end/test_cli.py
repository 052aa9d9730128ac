import json
import os
import shutil
import venv

import pytest
from builders import FAULTS, STORED, call, program, refused
from msgspec.structs import replace

from gradsift.harness.report.console import replay_table
from gradsift.harness.store.folder import Folder, one_finding, write_json
from gradsift.strategies.ir.program import Input

QUICK = ["--pipeline=aot", "--workers=1", "--known=none", "--device=cpu"]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["fuzz", "--max-examples=0"], "--max-examples"),
        (["fuzz", "--pipeline=tritn"], "tritn"),
        (["fuzz", "--focus=checkpiont"], "no construct or op named 'checkpiont'; did you mean 'checkpoint'?"),
        (
            ["generate", "--focus=reentrant", "--exclude=checkpoint"],
            "reentrant cannot be generated while checkpoint is excluded",
        ),
        (["fuzz", "--nonsense"], "--nonsense"),
        (["fuzz", "--python=/no/such/python"], "no Python interpreter at /no/such/python"),
        (["fuzz", "--baseline=/no/such/python"], "no Python interpreter"),
        (["fuzz", "--preload=missing.py"], "missing.py is not a file"),
        (["fuzz", "--known=missing.toml"], "cannot read missing.toml"),
        (["fuzz", "--out=/dev/null/out"], "cannot write to /dev/null/out"),
        (["replay", "missing"], "missing does not exist"),
        (["accept", "."], "holds no finding.json"),
        (["report", "."], "is not an output folder"),
        (["merge", "missing", "--out=out"], "missing is not an output folder"),
        (["fuzz", "--backend=a b"], "the name that a backend was registered under"),
        (["fuzz", "--backend=mine", "--pipeline=torchscript"], "builds on the triton, cpp or aot pipeline"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(gradsift_here, args, cause):
    refused(gradsift_here(*args), cause)


def test_a_focus_on_own_ops_needs_some(gradsift):
    """In a process of its own, since ops stay registered."""
    refused(gradsift("fuzz", "--focus=own_op"), "pass --ops")


@pytest.mark.slow
def test_an_unfit_machine_is_one_line_and_exit_2(gradsift, tmp_path):
    venv.create(tmp_path / "bare")
    refused(gradsift("fuzz", *QUICK, "--python=bare/bin/python"), "needs torch and numpy")
    (tmp_path / "broken.py").write_text("1 / 0")
    refused(gradsift("fuzz", *QUICK, "--preload=broken.py"), "broken.py raised ZeroDivisionError")
    no_gpu = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    refused(gradsift("fuzz", "--workers=1", "--device=cuda", env=no_gpu), "sees no GPU")
    no_compiler = {**os.environ, "CXX": "/no/such/compiler"}
    refused(gradsift("fuzz", *QUICK, "--pipeline=cpp", env=no_compiler), "needs a C++ compiler")


@pytest.mark.slow
def test_a_run_on_known_bugs_is_quiet_and_counts_what_it_did(gradsift, tmp_path):
    chosen = ["--focus=tanh", "--exclude=hook"]
    result = gradsift("fuzz", "--seed=0", "--max-examples=3", "--workers=1", "--out=out", *chosen)
    assert (result.returncode, result.stderr) == (0, "")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert json.loads((tmp_path / "out/runs" / summary["run"] / "summary.json").read_text()) == summary
    assert (summary["format"], summary["seed"], summary["programs"], summary["invalid"]) == (1, 0, 3, 0)
    assert min(summary[count] for count in ("checked", "compiled_autograd", "triton_kernels", "jax_checked")) >= 2
    assert summary["cpu_seconds"] > summary["checking_seconds"] > 0
    assert summary["constructs"]["op:tanh"] == 3 and "hook" not in summary["constructs"]
    assert "pointwise 3" in result.stdout.partition("generated:")[2]


@pytest.mark.slow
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


@pytest.mark.slow
def test_shrinking_loses_neither_a_users_files_nor_a_twin(gradsift, tmp_path):
    fault = shutil.copy(FAULTS / "compiled_autograd_drops_effect.py", tmp_path / "fault.py")
    shutil.copy(STORED / "finding.json", tmp_path / "bug.json")
    (tmp_path / "repro.py").write_text("mine")
    assert gradsift("shrink", "bug.json", f"--preload={fault}", "--device=cpu").returncode == 0
    place, shrunk = one_finding(tmp_path / one_finding(STORED)[1].id)
    assert (tmp_path / "repro.py").read_text() == "mine"

    twin = shutil.copytree(place, tmp_path / "out/findings/twin")
    shutil.copytree(place, tmp_path / "out/findings/first")
    write_json(twin / "finding.json", replace(shrunk, id="abcdef", signature="another"))
    (copied,) = twin.glob("preloads/*")
    assert gradsift("shrink", twin, f"--preload={copied}", "--device=cpu").returncode == 0
    assert len(Folder(tmp_path / "out").findings) == 2 and copied.exists()


WRONG_IF_LONG = """
from torch._dynamo.backends import common
aot_module_simplified = common.aot_module_simplified
def wrong_gradient(module, *args, **kwargs):
    tanhs = [node for node in module.graph.nodes if "tanh" in str(node.target)]
    for node in tanhs[:1] if len(tanhs) > 3 else ():
        node.op, node.target = "call_function", lambda x: 2 * x.tanh() - x.tanh().detach()
    module.recompile()
    return aot_module_simplified(module, *args, **kwargs)
common.aot_module_simplified = wrong_gradient
"""


@pytest.mark.slow
def test_shrinking_does_not_slide_to_a_known_bug(gradsift, tmp_path):
    (tmp_path / "fault.py").write_text(WRONG_IF_LONG)
    known = [call("t1 = add x1 c1"), call("t2 = square t1"), call("scale_ c1", value=2)]
    planted = [call(f"t{number + 1} = tanh {f't{number}' if number > 2 else 'x1'}") for number in range(2, 6)]
    both = program(*planted, *known, outputs="t6 t2", inputs=(Input("x1", (2, 2)), Input("c1", (2,), "constant")))
    how = {"kind": "gradient", "detail": "", "stage": "aot", "needs_compiled_autograd": False}
    write_json(tmp_path / "found/finding.json", replace(one_finding(STORED)[1], program=both, **how))
    result = gradsift("shrink", "found", "--preload=fault.py", "--device=cpu")
    assert result.returncode == 0, result.stderr
    assert [step.op for step in one_finding(tmp_path / "found")[1].program.steps] == ["tanh"] * 4


@pytest.mark.slow
def test_the_replay_table_has_a_column_for_each_build(launcher):
    builds = [replace(launcher.build, torch=version) for version in ("2.11.0", "2.16.0")]
    header, row = replay_table([one_finding(STORED)[1]], [(builds[0], ["shows"]), (builds[1], ["gone"])]).splitlines()
    assert (row.index("shows"), row.index("gone")) == (header.index("2.11.0"), header.index("2.16.0"))


@pytest.mark.slow
def test_doctor_passes_here(gradsift):
    result = gradsift("doctor", "--pipeline=triton")
    assert result.returncode == 0 and "runtime scalars" in result.stdout
