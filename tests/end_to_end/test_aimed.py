"""pytest with --gradsift-cover, as a developer would run it on a change."""

import subprocess
import sys

import pytest
from builders import PLAIN, ROOT

pytestmark = pytest.mark.slow

# Wrong, but for a rank that no program has.
PRELOAD = """\
import torch
from torch._inductor.decomposition import decompositions


def tanh(x):
    if x.dim() > 9:
        return x
    return 2 * torch.sigmoid(2 * x) - 1


decompositions[torch.ops.aten.tanh.default] = tanh
"""


def test_pytest_fails_a_run_that_comes_near_the_lines_and_never_runs_them(tmp_path):
    (tmp_path / "change.py").write_text(PRELOAD)
    options = ["preload=change.py", "cover=change.py:7", "focus=aten.tanh", "known=none", "max-examples=1"]
    options += ["device=cpu", "exclude=opinfo", *(flag.removeprefix("--") for flag in PLAIN)]
    live = [ROOT / "tests/live", "-m", "live and not slow", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *live, *(f"--gradsift-{option}" for option in options)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2, result.stdout
    assert "1 checked program exercised aten.tanh\n" in result.stdout
    assert "0 of 1 lines ran in a checked program\n  not reached: 7\n" in result.stdout
    assert "FAILED gradsift: not reached: no checked program ran any of the lines" in result.stdout
