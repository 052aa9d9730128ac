"""A launcher that never gets ready leaves nothing behind. Its torch is a stand-in, so it starts at once."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from gradsift.harness.errors import CannotRun
from gradsift.harness.run import processes
from gradsift.harness.run.processes import Launcher
from gradsift.harness.run.target import Target

TORCH = """
from unittest.mock import MagicMock
__version__, cuda = "2.11.0", MagicMock(**{"is_available.return_value": False, "device_count.return_value": 0})
"""
# It holds the GIL, so no thread of its process can help.
HANGS = """
import ctypes, os, pathlib, subprocess
child = subprocess.Popen(["sleep", "1000"])
pathlib.Path(__file__ + ".draft").write_text(f"{os.getpid()} {child.pid} {os.environ['TRITON_CACHE_DIR']}")
os.rename(__file__ + ".draft", __file__ + ".began")
ctypes.PyDLL(None).sleep(1000)
"""


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def preload(tmp_path, monkeypatch):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text(TORCH)
    (tmp_path / "torch/_dynamo.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    return tmp_path / "preload.py"


def target(preload):
    return Target(device="cpu", preloads=(str(preload),), triton=False)


def hanging(preload):
    """Waits for the hang, and returns a function that says whether all its traces are gone."""
    until((began := Path(f"{preload}.began")).exists)
    launcher, child, scratch = began.read_text().split()
    return lambda: not (is_running(int(launcher)) or is_running(int(child)) or Path(scratch).exists())


def test_a_preload_that_hangs_is_named_and_ended(preload, monkeypatch, capsys):
    preload.write_text(HANGS)
    monkeypatch.setattr(processes, "START_SECONDS", 0)
    monkeypatch.setattr(processes, "_NOTICE_SECONDS", 0)
    with contextlib.closing(Launcher(target(preload))) as launcher:
        is_gone = hanging(preload)
        with pytest.raises(CannotRun, match=f"did not load the preload {preload} within"):
            launcher.build  # noqa: B018
        until(is_gone)
    assert "still waiting for the preload" in capsys.readouterr().err


def test_it_also_ends_when_its_parent_is_killed(preload):
    preload.write_text(HANGS)
    source = f"from gradsift.harness.run.processes import Launcher, Target; Launcher({target(preload)!r}).build"
    with subprocess.Popen([sys.executable, "-c", source]) as parent:
        try:
            is_gone = hanging(preload)
        finally:
            parent.kill()
    until(is_gone)


@pytest.mark.parametrize(
    ("source", "cause"),
    [("import sys; sys.exit(0)", r"it called sys.exit\(0\)"), ("import os; os._exit(0)", "while loading the preload")],
)
def test_a_preload_that_exits_is_an_error(preload, source, cause):
    preload.write_text(source)
    with contextlib.closing(Launcher(target(preload))) as launcher, pytest.raises(CannotRun, match=cause):
        launcher.build  # noqa: B018
