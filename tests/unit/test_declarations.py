"""What is derived from the declarations, and what a declaration cannot get away with."""

import json
import runpy
import subprocess
import sys
import tomllib

import pytest
from builders import ROOT, chain

from gradsift.harness.run.pipelines import PIPELINES
from gradsift.strategies import Program
from gradsift.strategies.constructs.registry import CONSTRUCTS
from gradsift.strategies.ir.steps import Wrapper
from gradsift.strategies.ops import OPS


def test_the_tables_in_the_docs_are_current():
    tables = runpy.run_path(str(ROOT / "ci" / "tables.py"))
    assert sum(map(tables["is_differentiable"], OPS.values())) >= 200
    for page, text in tables["pages"]().items():
        assert page.read_text(encoding="utf-8") == text, "run python ci/tables.py"


def test_every_construct_says_what_it_is_and_names_real_pipelines():
    assert not [name for name, each in CONSTRUCTS.items() if not (each.doc or name.startswith("op:"))]
    assert {name for each in CONSTRUCTS.values() for name in each.not_on_pipelines} <= set(PIPELINES)


def test_a_step_that_lacks_a_meaning_cannot_be_made():
    class Unfinished(Wrapper):
        bodies = constructs = replay = torch = None

    with pytest.raises(TypeError, match="jax"):
        Unfinished()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"steps": [{"step": "loop"}]}, r"'loop'.*steps\[0\]"),
        ({"steps": [{"step": "checkpoint", "steps": [{"step": "loop"}]}]}, r"'loop'.*steps\[0\].*steps\[0\]"),
        ({"steps": [{"step": "block", "kind": "exec", "steps": []}]}, "`kind` cannot hold 'exec'"),
        ({"schedule": {"actions": ["autocast"]}}, "`actions` cannot hold 'autocast'"),
        ({"settings": {"flags": ["dynamic"]}}, "`flags` cannot hold 'dynamic'"),
    ],
)
def test_a_stored_program_with_something_undeclared_is_refused(change, cause):
    with pytest.raises(ValueError, match=cause):
        Program.from_json(json.dumps({**json.loads(chain("sin").to_json()), **change}))


def test_reading_a_program_needs_no_torch():
    script = (
        f"import sys, gradsift.strategies as s; s.Program.from_json({chain('sin').to_json()!r}); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"torch", "jax", "hypothesis"}.isdisjoint(modules)


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    files = [file for top in ("strategies", "oracles", "harness") for file in (ROOT / top).rglob("*.py")]
    assert set(listed) == {".".join(["gradsift", *file.parent.relative_to(ROOT).parts]) for file in files}
