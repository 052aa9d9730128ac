"""What goes wrong in JAX costs its opinion of one program, unless it does not work at all."""

import os

import pytest
from builders import FAULTS, STORED, chain, refused
from msgspec.structs import replace

from gradsift.harness.campaign.replay import rerun
from gradsift.harness.run import jax_process
from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import PIPELINES
from gradsift.harness.store.folder import one_finding
from gradsift.oracles.judge import jax_oracle
from gradsift.strategies.ir.program import Input

pytestmark = pytest.mark.slow

FAILURES = {
    "JAX crashed: Check failed: no": "import os; os.write(2, b'F1227 1:2 3 a.cc:4] Check failed: no\\n'); os.abort()",
    "JAX hung": "import time; time.sleep(600)",
    "XLA failed: INTERNAL: no": "raise jax.errors.JaxRuntimeError('INTERNAL: no')",
}


@pytest.mark.parametrize("reason", FAILURES)
def test_a_failure_of_jax_loses_no_program_and_hides_no_fault(planted, monkeypatch, capfd, reason):
    checker = planted(FAULTS / "compiled_autograd_breaks_layout.py").checker
    with monkeypatch.context() as patch:
        patch.setattr(jax_oracle, "IMPORTS", [*jax_oracle.IMPORTS, FAILURES[reason]])
        patch.setattr(jax_process, "_LIMIT", 4 if reason == "JAX hung" else 120)
        verdict = checker.check(Case(chain("sin", inputs=(Input("x1", (2, 3), transposed=True),)), PIPELINES["aot"]))
    assert verdict.jax_abstained == reason and verdict.checked and not verdict.jax_checked
    assert verdict.mismatches and capfd.readouterr() == ("", "")
    assert checker.check(Case(chain("cos"), PIPELINES["aot"])).jax_checked


def test_a_finding_that_only_jax_can_show_is_not_gone_when_jax_fails(checker, monkeypatch):
    finding = replace(one_finding(STORED)[1], stage="eager", needs_compiled_autograd=False, wrong_party="eager")
    assert rerun(checker, finding) == "gone"
    monkeypatch.setattr(jax_oracle, "IMPORTS", [*jax_oracle.IMPORTS, "import os; os.abort()"])
    assert rerun(checker, finding) == "not run: JAX crashed"


def test_a_mistake_in_the_source_for_jax_is_no_abstention(checker, monkeypatch):
    monkeypatch.setattr(jax_oracle, "IMPORTS", [*jax_oracle.IMPORTS, "mistake"])
    with pytest.raises(RuntimeError, match="NameError"):
        checker.check(Case(chain("cos", "cos", "neg"), PIPELINES["aot"]))


@pytest.mark.parametrize(
    ("package", "verb", "cause"),
    [
        ("jax", "fuzz", "JAX does not work here: ImportError: broken jax"),
        ("click", "--help", "cannot be imported: broken click"),
        ("msgspec", "doctor", "cannot be imported: broken msgspec"),
        ("pebble", "fuzz", "cannot be imported: broken pebble"),
        ("torch", "fuzz", "broken torch"),
    ],
)
def test_a_failed_import_is_one_line_and_exit_2(gradsift, tmp_path, package, verb, cause):
    (tmp_path / f"{package}.py").write_text(f"raise ImportError('broken {package}')")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    refused(gradsift(verb, *["--workers=1"] * (verb == "fuzz"), env=environment), cause)
