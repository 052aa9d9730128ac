"""Whole runs of the command that are stopped, resumed, repeated on the next night, and spread over Ray."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from builders import FAULTS, PLAIN, ROOT, chain, refused

from gradsift.harness.errors import CannotRun
from gradsift.harness.run import processes
from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import PIPELINES
from gradsift.harness.store.folder import Folder
from gradsift.harness.under_test.devices import gpu_for

pytestmark = pytest.mark.slow

COMMAND = Path(sys.executable).with_name("gradsift")
QUICK = ["--pipeline=aot", "--known=none", "--device=cpu", "--out=out", *PLAIN]
FAULT = (FAULTS / "dynamo_drops_keyword.py").read_text()
# A test run that was started in the background ignores SIGINT, and its children would too.
HEED = "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
# Python runs this first in every process.
ONLY_LOOPBACK = """
import os, sys

def audit(event, args):
    connects = event == "socket.connect" and isinstance(args[1], tuple)
    host = args[1][0] if connects else args[0] if event == "socket.getaddrinfo" else None
    if host not in (None, "127.0.0.1", "::1", "localhost"):
        print(host, file=open(os.environ["REFUSED"], "a"))
        raise OSError("not the loopback address")

sys.addaudithook(audit)
"""


def until(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.05)
    pytest.fail("it never happened")


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def start(tmp_path):
    """Starts a run whose temporary files are all in one folder."""
    (tmp_path / "tmp").mkdir()
    runs = []

    def started(*args, **variables):
        command = [sys.executable, "-c", HEED, COMMAND, "fuzz", *args]
        environment = {**os.environ, "TMPDIR": str(tmp_path / "tmp"), **variables}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        runs.append(subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes))
        assert "seed" in runs[-1].stdout.readline(), runs[-1].communicate()
        return runs[-1]

    yield started
    for run in runs:
        run.kill()
        run.communicate()


def stop(run, number):
    children = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(number)
    code = run.wait()
    until(lambda: not any(map(is_running, children)))
    return code


def summary_in(folder):
    return json.loads((folder / "summary.json").read_text())


def test_a_finding_outlives_kill_9_and_is_followed_through_the_next_nights(start, gradsift, tmp_path):
    out, fault = tmp_path / "out", tmp_path / "fault.py"
    fault.write_text(FAULT)
    options = [*QUICK, "--workers=1", "--focus=add_scaled"]
    run = start(*options, "--preload=fault.py", "--seed=0", "--max-examples=2")
    until(lambda: list(out.glob("findings/*/finding.json")))
    stop(run, signal.SIGKILL)
    (pending,) = Folder(out).findings.values()
    assert (pending.status, pending.stage, pending.fully_shrunk) == ("pending", None, False)
    assert not list((tmp_path / "tmp").glob("gradsift-*"))

    refused(gradsift("fuzz", "--resume", "--out=out"), f"had --preload or --ops {fault}")
    assert gradsift("fuzz", "--resume", "--out=out", "--preload=fault.py", "--workers=1").returncode == 1
    folder = Folder(out)
    (finding,) = folder.findings.values()
    assert (finding.id, finding.status, finding.stage, finding.steps) == (pending.id, "new", "dynamo", 1)
    assert (len(folder.runs), folder.latest.programs, list(folder.latest.new)) == (1, 2, [finding.id])

    def night(text, **variables):
        fault.write_text(text)
        settings = {"GRADSIFT": str(COMMAND), "GRADSIFT_MIX": "aot:1", "GRADSIFT_OUT": "out", **variables}
        command = [ROOT / "ci" / "nightly", *PLAIN, "--workers=1", "--preload=fault.py", "--max-examples=1", "--seed=3"]
        result = subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)
        return result.returncode, result.stdout, summary_in(out)

    code, printed, second = night(FAULT)
    assert (code, second["still_failing"]) == (0, [finding.id]) and f"still fails: {finding.id}" in printed
    code, _, disabled = night("", TORCHDYNAMO_DISABLE="1")
    assert (code, disabled["fixed"]) == (2, []) and "nothing was compiled" in disabled["shortfalls"][0]
    code, printed, third = night("")
    assert (code, third["fixed"]) == (0, [finding.id]) and f"fixed: {finding.id}" in printed
    code, printed, fourth = night(FAULT)
    assert (code, list(fourth["new"])) == (1, [finding.id]) and f"regressed {finding.id}" in printed
    assert finding.id in (out / "report.html").read_text()


def test_a_run_that_is_interrupted_or_loses_workers_generates_what_an_undisturbed_one_does(start, gradsift, tmp_path):
    options = [*QUICK, "--seed=3", "--max-examples=12", "--known=none"]
    assert gradsift("fuzz", *options, "--workers=2", "--out=whole").returncode == 0

    run = start(*options, "--workers=1")
    refused(gradsift("fuzz", *QUICK), "another run is using out")
    until(lambda: summary_in(tmp_path / "out")["programs"])
    next(child for child in psutil.Process(run.pid).children() if child.children()).kill()
    until(lambda: summary_in(tmp_path / "out")["lost_workers"])
    assert stop(run, signal.SIGINT) == 130
    assert stop(start("--resume", "--out=out", "--workers=1"), signal.SIGTERM) == 130
    assert not summary_in(tmp_path / "out")["finished"]
    assert gradsift("fuzz", "--resume", "--out=out", "--workers=1").returncode == 0

    whole, pieced = summary_in(tmp_path / "whole"), summary_in(tmp_path / "out")
    for key in ("programs", "steps", "constructs", "checked", "finished", "internal_errors"):
        assert pieced[key] == whole[key], key


def test_ray_stays_on_loopback_replaces_a_lost_worker_and_ships_the_preload(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(ONLY_LOOPBACK)
    fault = tmp_path / "fault.py"
    fault.write_text(FAULT)
    guarded = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    options = [*QUICK, "--ray=local", "--workers=1", "--focus=add_scaled", "--seed=0", "--max-failures=1"]
    # The paths of Ray's sockets must be short.
    places = {"REFUSED": str(tmp_path / "refused"), "TMPDIR": "/tmp", "HOME": "/dev/null/unwritable"}
    run = start(*options, "--preload=fault.py", PYTHONPATH=guarded, **places)
    # As on a node that shares no files.
    fault.unlink()
    until(lambda: list(tmp_path.glob("out/findings/*/finding.json")))
    children = psutil.Process(run.pid).children(recursive=True)
    next(child for child in children if child.cmdline()[:1] and child.cmdline()[0].startswith("ray::_Actor")).kill()
    assert run.wait() == 1, run.communicate()
    until(lambda: not any(map(is_running, children)))
    folder = Folder(tmp_path / "out")
    (finding,) = folder.findings.values()
    assert (finding.status, finding.stage, folder.latest.lost_workers) == ("new", "dynamo", 1)
    assert f"preload({str(fault)!r})" in (folder.place(finding) / "repro.py").read_text()
    assert not (tmp_path / "refused").exists()


def test_a_folder_that_cannot_grow_still_opens(tmp_path):
    folder = Folder(tmp_path)
    folder.save(summary := Folder(ROOT / "tests" / "stored" / "campaign1").latest)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    summary.programs += 1
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(CannotRun, match=r"cannot write .*summary\.json"):
            folder.save(summary)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Folder(tmp_path).latest.programs == summary.programs - 1
    assert not list(tmp_path.rglob("*.draft"))


def test_a_full_disk_or_a_runaway_process_is_no_finding(planted, monkeypatch):
    fault = """
import errno, os, time, torch
from torch._dynamo.output_graph import OutputGraph

def compile_graph(self, module, *args):
    if "sin" in module.code:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    hoard = torch.ones(2**26)
    time.sleep(10)

OutputGraph.call_user_compiler = compile_graph
"""
    checker = planted(fault).checker
    with pytest.raises(CannotRun, match="cannot write its cache"):
        checker.check(Case(chain("sin"), PIPELINES["aot"]), with_jax=False)
    monkeypatch.setattr(processes, "MEMORY_LIMIT", 2**27)
    verdict = checker.check(Case(chain("cos"), PIPELINES["aot"]), with_jax=False)
    assert not verdict.mismatches and "memory limit" in verdict.unsupported


def test_workers_take_turns_on_the_visible_gpus():
    assert [gpu_for(slot, 2, None) for slot in range(3)] == ["0", "1", "0"]
    assert [gpu_for(slot, 2, "5, GPU-ab") for slot in range(3)] == ["5", "GPU-ab", "5"]


def test_the_nightly_script_weights_pipelines(tmp_path):
    def arguments(**settings):
        environment = {"PATH": "/usr/bin:/bin", "GRADSIFT": "echo", **settings}
        return subprocess.run([ROOT / "ci" / "nightly"], cwd=tmp_path, env=environment, capture_output=True, text=True)

    words = arguments().stdout.split()
    assert words.count("aot") > words.count("triton") > words.count("cpp") > 0 and "--resume" not in words
    words = arguments(SLURM_ARRAY_TASK_ID="7", GRADSIFT_DEVICE="cuda").stdout.split()
    assert {"gradsift-nightly/shard7", "cudagraphs"} <= set(words) and "cpp" not in words
    assert "--with-sweep" in words and "--shard" not in words
    array = {"SLURM_ARRAY_TASK_ID": "4", "SLURM_ARRAY_TASK_MIN": "0", "SLURM_ARRAY_TASK_STEP": "2"}
    assert "--shard 3/5" in arguments(**array, SLURM_ARRAY_TASK_COUNT="5").stdout
    refused(arguments(GRADSIFT_MIX="aot"), "PIPELINE:TURNS")


def test_each_night_generates_other_programs_even_in_ci(gradsift):
    first, second = (gradsift("generate", "--max-examples=3", env={**os.environ, "CI": "true"}) for _ in range(2))
    assert first.stdout.partition("\n")[2] != second.stdout.partition("\n")[2]
