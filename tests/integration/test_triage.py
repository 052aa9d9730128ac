"""Faults planted in real PyTorch, met in programs written for them."""

import math
import pickle
import random
import sys

import pytest
from builders import FAULTS, call, chain, program
from hypothesis import Phase, find, settings

from gradsift.harness.campaign.options import make_options
from gradsift.harness.campaign.worker import Worker
from gradsift.harness.report.repro import run_script
from gradsift.harness.run import checker as checking
from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import BackendConfig
from gradsift.harness.store import known_file
from gradsift.harness.triage.bisect import decompositions_are_innocent, find_culprit
from gradsift.strategies import programs
from gradsift.strategies.ir.program import Schedule, count_steps
from gradsift.strategies.ir.steps import calls

pytestmark = pytest.mark.slow

# Runs `fault(ops)` on the names of the ops in each model that AOTAutograd is given, and doubles those it returns.
IN_AOT = """
import ctypes, os, random, time, torch
from torch._dynamo.backends.common import AotAutograd

compile_graph = AotAutograd.__call__

def faulty(self, module, *args, **kwargs):
    if not hasattr(module, "graph"):
        return compile_graph(self, module, *args, **kwargs)
    wrong = fault({node.target for node in module.graph.nodes if node.op == "call_method"}) or ()
    for node in module.graph.nodes:
        if node.op == "call_method" and node.target in wrong:
            node.op, node.target = "call_function", lambda x, op=node.target: 2 * getattr(x, op)()
    module.recompile()
    return compile_graph(self, module, *args, **kwargs)

AotAutograd.__call__ = faulty
"""


def examine(worker, model, bugs=()):
    outcome = worker.examine(model, worker.options.pipelines[0], list(bugs), set())
    return outcome, [write_up.finding for write_up in outcome.write_ups]


def ops_of(finding):
    return [step.op for step in calls(finding.program.steps)]


def test_two_faults_give_two_findings_and_a_known_one_hides_no_other(planted, tmp_path):
    worker = planted(IN_AOT + "def fault(ops): return {'erf', 'atan'}")
    outcome, findings = examine(worker, chain("sin", "erf", "atan", shape=(2,)))
    assert sorted(map(ops_of, findings)) == [["atan"], ["erf"]]
    assert {(f.status, f.stage, f.needs_compiled_autograd, f.wrong_party) for f in findings} == {
        ("new", "aot", False, "compiled")
    }
    assert all(finding.reruns.shown == finding.reruns.of > 1 for finding in findings)

    repeat, written = examine(worker, chain("tanh", "square", "erf"), outcome.hits.values())
    erf = next(finding for finding in findings if ops_of(finding) == ["erf"])
    assert (list(repeat.hits), written) == ([erf.signature], [])

    known_file.accept(erf, tmp_path / "known.toml")
    options = make_options(pipelines=["aot"], known_file=str(tmp_path / "known.toml"))
    informed = Worker(options, worker.launchers)
    bug = options.known[-1].entry.bug
    outcome = informed.examine(chain("erf", "atan", shape=(2,), integers=True), "aot", [], {bug.signature})
    assert sorted(hit.status for hit in outcome.hits.values()) == ["known", "new"]
    assert [ops_of(write_up.finding) for write_up in outcome.write_ups] == [["atan"]]


def test_one_error_with_two_explanations_is_one_finding(planted):
    fault = """
def fault(ops):
    for op in sorted(ops & {'erf', 'atan'}):
        raise RuntimeError(f"This graph cannot be compiled. It holds {op}")
"""
    outcome, findings = examine(planted(IN_AOT + fault), chain("erf", "atan", shape=(2,), integers=True))
    assert len(findings) == len(outcome.hits) == 1


def test_a_wrong_gradient_is_the_same_bug_after_an_optimizer_step(planted):
    halved = IN_AOT.replace("2 * getattr(x, op)()", "(getattr(x, op)() + getattr(x.detach(), op)()) / 2")
    worker = planted(halved + "def fault(ops): return {'erf'}")
    first, _ = examine(worker, chain("erf", shape=(2,), integers=True))
    stepped = chain("erf", "sin", schedule=Schedule(actions=("optimizer_step",)))
    again, written = examine(worker, stepped, first.hits.values())
    assert again.hits and (again.hits, written) == (first.hits, [])


def test_a_segfault_is_a_finding_and_the_worker_goes_on(planted):
    worker = planted(IN_AOT + "def fault(ops): 'erf' in ops and ctypes.string_at(0)")
    _, (finding,) = examine(worker, chain("sin", "erf"))
    assert (finding.kind, finding.status, finding.stage, ops_of(finding)) == ("crash", "new", "aot", ["erf"])
    assert "checked" in examine(worker, chain("sin"))[0].counted


@pytest.mark.parametrize("hang", ["time.sleep(1000)", "any(iter(int, 1))"], ids=["idle", "busy"])
def test_a_hang_is_noticed(planted, monkeypatch, hang):
    worker = planted(IN_AOT + f"def fault(ops): 'erf' in ops and {hang}")
    monkeypatch.setattr(checking, "_LIMIT", 5)
    config = checking.BackendConfig("aot_eager")
    (mismatch,) = worker.checker.check(checking.Case(chain("erf"), config)).mismatches
    assert mismatch.symptom.kind == "hang"
    assert worker.checker.check(checking.Case(chain("sin"), config)).checked


def test_a_compile_that_is_slow_but_gets_on_is_no_hang(planted, monkeypatch):
    slow = """
def fault(ops):
    for _ in range(8 * ('erf' in ops)):
        with torch._dynamo.utils.dynamo_timed("slow"):
            end = time.process_time() + 1
            while time.process_time() < end:
                pass
"""
    monkeypatch.setattr(checking, "_LIMIT", 5)
    verdict = planted(IN_AOT + slow).checker.check(checking.Case(chain("erf"), checking.BackendConfig("aot_eager")))
    assert verdict.checked and not verdict.mismatches


def test_a_fault_in_some_processes_is_flaky_with_its_rate(planted, tmp_path):
    every_other_process = f"""
unlucky = []
def fault(ops):
    if not unlucky:
        with open({str(tmp_path / "processes")!r}, "ab") as processes:
            unlucky.append(processes.tell() % 2 == 0)
            processes.write(b".")
    return {{'erf'}} if unlucky[0] else None
"""
    _, (finding,) = examine(planted(IN_AOT + every_other_process), chain("erf", shape=(2,), integers=True))
    assert finding.status == "flaky"
    assert 0 < finding.reruns.shown < finding.reruns.of


def test_a_fault_that_needs_an_earlier_program_gets_it_in_its_repro(planted):
    after_atan = """
seen = set()
def fault(ops):
    armed = 'atan' in seen
    seen.update(ops)
    return armed and {'erf'}
"""
    worker = planted(IN_AOT + after_atan)
    for innocent in (chain("sin"), chain("atan", shape=(2,), integers=True), chain("cos")):
        assert not examine(worker, innocent)[0].hits
    checked = worker.check(chain("erf", shape=(2,), integers=True), "aot", [], set(), math.inf)
    # A worker that has run none of them gets the history with the mismatch.
    outcome = Worker(worker.options, worker.launchers).minimize(pickle.loads(pickle.dumps(checked)), set(), math.inf)
    (files,) = outcome.write_ups
    finding = files.finding
    assert (finding.status, files.supersedes, outcome.pending) == ("new", checked.pending.finding.signature, None)
    assert [[step.op for step in calls(earlier.program.steps)] for earlier in finding.history] == [["atan"]]
    assert b".atan()" in files.files["repro.py"]


def test_only_what_the_baseline_lacks_is_new(planted, tmp_path):
    branch = tmp_path / "branch-python"
    branch.write_text(f'#!/bin/sh\nON_BRANCH=1 exec "{sys.executable}" "$@"\n')
    branch.chmod(0o755)
    fault = "def fault(ops): return {'erf', 'atan'} if 'ON_BRANCH' in os.environ else {'erf'}"
    _, findings = examine(
        planted(IN_AOT + fault, python=str(branch), baseline=sys.executable),
        chain("erf", "atan", shape=(2,), integers=True),
    )
    assert {finding.status: ops_of(finding) for finding in findings} == {"preexisting": ["erf"], "new": ["atan"]}


def test_a_bug_in_triton_code_alone_has_the_emulation_beside_its_repro(planted):
    worker = planted(FAULTS / "triton_minimum_is_maximum.py", pipeline="triton")
    model = program(call("t1 = minimum x1 x2"), outputs="t1", inputs=("x1", "x2"), shape=(2,))
    outcome, (finding,) = examine(worker, model)
    files = outcome.write_ups[0].files
    assert (finding.status, finding.culprit, finding.needs_triton) == ("new", "lowerings:minimum", True)
    assert b"emulate_gpu()" in files["repro.py"] and b"TRITON_INTERPRET" in files["gpu_emulation.py"]
    assert b"No GPU was used, so it awaits confirmation" in files["report.md"]


def test_a_decomposition_is_blamed_only_if_it_is_wrong_by_itself(planted):
    checker = planted(FAULTS / "decomposition_ignores_slope.py", FAULTS / "partitioner_swaps_saved.py").checker
    leaky = program(call("t1 = leaky_relu x1", slope=0.2), outputs="t1")
    product = program(call("t1 = addcmul x1 x1 x2", value=2), outputs="t1", inputs=("x1", "x2"))
    for model, innocent in ((leaky, False), (product, True)):
        case = checking.Case(model, checking.BackendConfig("aot_eager_decomp_partition"))
        symptom = checker.check(case).mismatches[0].symptom
        assert decompositions_are_innocent(checker, case, symptom, None) == innocent


def test_trying_a_repro_leaves_no_dump_in_the_users_folder(launcher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    assert run_script(launcher, {"repro.py": "open('dump.txt', 'w')"}).returncode == 0
    assert not list(tmp_path.iterdir())
    (tmp_path / "mine.py").write_text("")
    monkeypatch.setenv("PYTHONPATH", ".")
    assert run_script(launcher, {"repro.py": "import mine"}).returncode == 0


def test_a_culprit_is_named_only_if_the_search_ends_in_time(planted):
    checker = planted(FAULTS / "decomposition_ignores_slope.py").checker
    leaky = program(call("t1 = leaky_relu x1", slope=0.2), outputs="t1")
    case = checking.Case(leaky, checking.BackendConfig("aot_eager_decomp_partition"))
    symptom = checker.check(case).mismatches[0].symptom
    assert find_culprit(checker, case, symptom, seconds=0) is None
    assert "leaky_relu" in find_culprit(checker, case, symptom)


def test_hypothesis_itself_shrinks_a_planted_fault_to_a_few_steps(planted):
    checker = planted(FAULTS / "dynamo_drops_keyword.py").checker
    unmodified = planted().checker

    def is_wrong(example):
        case = Case(example, BackendConfig("eager"))
        return checker.check(case, with_jax=False).mismatches and not unmodified.check(case, with_jax=False).mismatches

    search = settings(database=None, deadline=None, max_examples=200, phases=[Phase.generate, Phase.shrink])
    assert count_steps(find(programs(), is_wrong, settings=search, random=random.Random(0))) <= 4
