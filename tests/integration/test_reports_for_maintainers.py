"""What a finding tells beyond its repro: the error's size, its settings, a twin that passes, and a test."""

import subprocess
import sys

import pytest
from builders import FAULTS, call, program

# PyTorch's test classes import expecttest, on which torch does not depend.
RUN_TEST = """
import runpy, sys, types, unittest
sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase, ACCEPT=False)
names = runpy.run_path(sys.argv[1])
sys.modules["<run_path>"] = types.ModuleType("<run_path>")
result = unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromTestCase(names["ReproTests"]))
print(result.testsRun, len(result.failures), len(result.errors))
"""


def outcome(tmp_path, source):
    (tmp_path / "regression.py").write_text(source)
    command = [sys.executable, "-c", RUN_TEST, "regression.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    return result.stdout.split()[-3:] or result.stderr


def test_a_wrong_gradient_comes_with_all_four(planted, tmp_path):
    model = program(
        call("t1 = mul x1 x2"), call("t2 = sin t1"), call("t3 = mul t2 t1"), outputs="t3", inputs=("x1", "x2")
    )
    (written,) = planted(FAULTS / "partitioner_swaps_saved.py").examine(model, "aot", [], set()).write_ups
    finding, report = written.finding, written.files["report.md"].decode()
    assert finding.settings == () and finding.shows_by_default and "% of the largest element" in finding.error_size
    assert 'It shows under `torch.compile(backend="aot_eager")` in float32' in report and finding.error_size in report
    assert "--- program, passes" in report and "--- aot_backward, passes" in report
    test = written.files["regression.py"].decode()
    assert "self.assertEqual(actual, expected" in test and "sys.exit" not in test
    assert outcome(tmp_path, test) == ["1", "0", "0"]
    fault = (FAULTS / "partitioner_swaps_saved.py").read_text()
    assert outcome(tmp_path, f"import torch._dynamo\n{fault}\n{test}") == ["1", "1", "0"]


@pytest.mark.slow
def test_an_error_that_needs_a_setting_does_not_show_by_default(planted):
    raises = "import torch._dynamo.compiled_autograd as ca\nca.AutogradCompilerInstance.end_capture = lambda *_: 1 / 0"
    (written,) = planted(raises).examine(program(call("t1 = sin x1"), outputs="t1"), "aot", [], set()).write_ups
    assert (written.finding.settings, written.finding.shows_by_default) == (("compiled autograd",), False)
    assert "try:" not in (test := written.files["regression.py"].decode()) and "compiled_autograd._enable" in test
