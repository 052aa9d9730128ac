"""What the command, the nightly script and pytest conclude. Workers are scripted, and nothing is compiled."""

import contextlib
import json
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
from builders import ROOT, STORED, chain, refused
from msgspec.structs import replace

from gradsift.harness.aim.sites import Aim
from gradsift.harness.campaign import replay, tasks
from gradsift.harness.cli import searching
from gradsift.harness.errors import CannotRun
from gradsift.harness.pytest_plugin.whole_run import TALLIES, WholeRun
from gradsift.harness.run.proof import Proof
from gradsift.harness.run.target import Build
from gradsift.harness.store import tally
from gradsift.harness.store.exercised import Lines
from gradsift.harness.store.finding import GONE, SHOWS, FindingFiles
from gradsift.harness.store.folder import Folder, one_finding
from gradsift.harness.store.summary import Outcome

FINDING = replace(one_finding(STORED)[1], preloads=())
KNOWN = replace(FINDING, id="abcdef", signature="known | one", status="known")
BUILD = Build("2.11.0", "abc", None, "3.11", "linux", "cpu", "", False, None, True, True, ())
CHECKED, LEFT_TO_EAGER = Outcome(counted=["compiled", "checked"]), Outcome()


def hitting(finding, *counted):
    files = [FindingFiles(finding, {})]
    return Outcome(counted=["mismatches", *counted], hits={finding.signature: finding.bug}, write_ups=files)


@pytest.fixture
def fuzz(gradsift_here, monkeypatch):
    """Runs the command on a worker that answers for each program by its index."""

    def run(*args, check=lambda _: CHECKED, prove=lambda _: Proof(True), recheck=lambda finding: finding.bug, aim=None):
        answers = {
            tasks.start: lambda: BUILD,
            tasks.locate: lambda: aim,
            tasks.prove: prove,
            tasks.recheck: recheck,
            tasks.check: lambda _, source: check(source[1]),
        }

        async def perform(task, _, *args):
            return answers[task](*args), 0

        host = SimpleNamespace(perform=perform, close=lambda: None)
        monkeypatch.setattr(searching, "worker_pool", lambda *_: contextlib.nullcontext((lambda: host, 1)))
        fresh = [] if "--resume" in args else ["--pipeline=aot", "--known=none"]
        return gradsift_here("fuzz", "--out=out", *fresh, *args)

    return run


def junit_is_red(tmp_path):
    return 'failures="0" errors="0"' not in (tmp_path / "out/junit.xml").read_text()


def interrupted_after(outcome):
    def check(index):
        if index:
            raise KeyboardInterrupt
        return outcome

    return check


def test_a_pipeline_that_compiles_nothing_stops_the_run_and_fixes_nothing(fuzz, tmp_path, monkeypatch):
    assert fuzz("--max-examples=1", check=lambda _: hitting(FINDING)).returncode == 1
    assert fuzz("--max-examples=1").returncode == 0 and not junit_is_red(tmp_path)
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    proofs = {"aot": Proof(False, "nothing was compiled"), "torchscript": Proof(True)}
    result = fuzz("--pipeline=torchscript", prove=proofs.get, recheck=lambda _: GONE)
    refused(result, "the aot pipeline does not work on a plain program: nothing was compiled (look at TORCHDYNAMO_")
    assert one_finding(tmp_path / "out")[1].state == "open" and junit_is_red(tmp_path)
    assert "is no pass" in (tmp_path / "out/summary.md").read_text()


@pytest.mark.parametrize(
    ("second", "programs", "cause"),
    [
        (LEFT_TO_EAGER, 4, "the cpp pipeline left 2 of 2 programs to eager"),
        (hitting(KNOWN), 16, "the cpp pipeline checked only 0 of 8 programs"),
    ],
)
def test_one_pipeline_does_not_vouch_for_another(fuzz, gradsift_here, tmp_path, second, programs, cause):
    refused(fuzz("--pipeline=cpp", f"--max-examples={programs}", check=lambda i: second if i % 2 else CHECKED), cause)
    assert junit_is_red(tmp_path)
    assert fuzz("--pipeline=cpp", "--max-examples=40", "--out=healthy").returncode == 0
    assert cause in gradsift_here("merge", "out", "healthy", "--out=all").stdout


def test_a_bug_of_another_preload_is_new_though_an_open_finding_has_its_signature(fuzz, tmp_path):
    first, second = (replace(FINDING, preloads=(name,)) for name in ("/a.py", "/b.py"))
    assert fuzz("--max-examples=1", check=lambda _: hitting(first)).returncode == 1
    assert fuzz("--max-examples=1", check=lambda _: hitting(second), recheck=lambda _: GONE).returncode == 1
    assert one_finding(tmp_path / "out")[1].preloads == second.preloads
    assert one_finding(tmp_path / "out/replaced")[1].preloads == first.preloads


@pytest.mark.parametrize("status", ["preexisting", "flaky"])
def test_a_new_finding_is_not_replaced_by_a_weaker_one(tmp_path, status):
    for finding in (FINDING, replace(FINDING, status=status)):
        Folder(tmp_path).add(FindingFiles(finding, {}))
    assert one_finding(tmp_path)[1].status == "new"


def test_a_resumed_run_does_not_fail_for_what_has_been_fixed(fuzz):
    assert fuzz("--max-examples=2", check=lambda i: CHECKED if i else hitting(FINDING)).returncode == 1
    assert fuzz("--resume", "--max-examples=3").returncode == 1
    assert fuzz("--resume", "--max-examples=4", recheck=lambda _: GONE).returncode == 0


def test_a_run_that_cannot_start_leaves_no_earlier_pass(fuzz, tmp_path):
    def cannot(_):
        raise CannotRun("no torch")

    assert fuzz("--max-examples=1").returncode == 0 and not junit_is_red(tmp_path)
    refused(fuzz("--max-examples=1", prove=cannot), "no torch")
    assert not (tmp_path / "out/junit.xml").exists()


def test_a_finished_finding_outlasts_an_internal_error_in_the_same_program(fuzz, tmp_path):
    pending = FindingFiles(replace(FINDING, id="0123456789", signature="pending | one", status="pending"), {})
    # The scripted worker cannot minimize.
    result = fuzz("--max-examples=1", check=lambda i: CHECKED if i else replace(hitting(FINDING), pending=pending))
    assert result.returncode == 1 and one_finding(tmp_path / "out")[1].signature == FINDING.signature


def test_known_hits_are_no_proof(fuzz):
    wrong_gradient = hitting(KNOWN, "compiled", "checked")
    refused(fuzz("--max-examples=1", check=lambda _: wrong_gradient), "checked only 0 of 10")
    refused(fuzz("--max-examples=1", "--focus=sin", check=lambda _: wrong_gradient), "nothing was checked")
    refused(fuzz("--max-examples=1", check=lambda _: hitting(KNOWN)), "checked only 0 of 10")
    refused(fuzz("--max-examples=1", "--focus=sin", check=lambda _: hitting(KNOWN)), "nothing was checked")
    options = {"check": lambda i: hitting(KNOWN) if i else CHECKED, "prove": lambda name: Proof(name == "aot")}
    refused(fuzz("--pipeline=cpp", "--max-examples=2", **options), "cpp pipeline checked no program, and fails on a")


def test_a_run_that_reaches_no_line_to_cover_is_no_pass_until_a_resumed_or_merged_one_does(fuzz, gradsift_here):
    aim, reaching = Aim([], {"torch/a.py": Lines([], [3, 4])}), replace(CHECKED, lines={"torch/a.py": [4]})
    for out in ("--out=out", "--out=other"):
        refused(fuzz("--cover=torch/a.py", "--max-examples=1", out, aim=aim), "not reached: no checked program ran")
    moved = Aim([], {"torch/a.py": Lines([], [4, 5])})
    refused(fuzz("--resume", "--max-examples=2", aim=moved), "lines to cover have changed")
    refused(fuzz("--resume", "--cover=torch/b.py"), "had --cover torch/a.py")
    resumed = fuzz("--resume", "--max-examples=3", aim=aim, check=lambda index: reaching if index == 1 else CHECKED)
    assert resumed.returncode == 0 and "ran: 4\n    not reached: 3\n" in resumed.stdout
    assert "no pass" not in gradsift_here("merge", "other", "out", "--out=all").stdout


def test_each_aten_op_in_focus_must_be_held(fuzz):
    holding = replace(CHECKED, exercised=["aten.cos"])
    result = fuzz("--focus=aten.cos", "--focus=aten.tan", "--max-examples=2", aim=Aim(), check=lambda _: holding)
    refused(result, "not reached: no checked program held aten.tan\n")
    assert "2 checked programs exercised aten.cos" in result.stdout


def test_a_small_run_goes_on_until_it_has_checked_a_program(fuzz, tmp_path):
    assert fuzz("--max-examples=3", check=lambda index: CHECKED if index > 3 else hitting(KNOWN)).returncode == 0
    assert Folder(tmp_path / "out").latest.programs == 5
    assert fuzz("--max-examples=3").returncode == 0 and Folder(tmp_path / "out").latest.programs == 3


@pytest.mark.parametrize(
    ("pipeline", "focused", "checked", "other", "is_fair"),
    [
        ("aot", False, 60, "mismatches", True),
        ("aot", False, 15, "mismatches", False),
        ("aot", True, 15, "refused", True),
        ("aot", True, 5, "refused", False),
        ("aot", False, 40, "jax_checked", False),
        ("torchscript", False, 20, "jax_checked", True),
        ("torchscript", False, 5, "jax_checked", False),
    ],
)
def test_a_fair_share_of_100_programs(pipeline, focused, checked, other, is_fair):
    tallies = {}
    for index in range(100):
        tally.add(tallies, pipeline, CHECKED.counted if index < checked else [other])
    assert is_fair != bool(list(tally.shortfalls(tallies, focused)))


@pytest.mark.parametrize("regresses", [False, True])
def test_a_finding_of_an_interrupted_run_fails_one_later_run(fuzz, gradsift_here, tmp_path, regresses):
    if regresses:
        fuzz("--max-examples=1", check=lambda _: hitting(FINDING))
        assert "fixed: " in fuzz("--max-examples=1", recheck=lambda _: GONE).stdout
    assert fuzz(check=interrupted_after(hitting(FINDING))).returncode == 130 and junit_is_red(tmp_path)
    assert gradsift_here("merge", "out", "--out=merged").returncode == 0
    for out in ("--out=out", "--out=merged"):
        unrun = fuzz("--max-examples=1", out, recheck=lambda _: "not run: no luck")
        assert unrun.returncode == 0 and f"still open: {FINDING.id} (not run: no luck)" in unrun.stdout
        assert [fuzz("--max-examples=1", out).returncode for _ in range(2)] == [1, 0]


def test_it_also_fails_a_run_that_cannot_replay_it_but_hits_it(fuzz):
    fuzz(check=interrupted_after(hitting(FINDING)))
    assert fuzz("--max-examples=1", check=lambda _: hitting(FINDING), recheck=lambda _: "not run").returncode == 1


def test_resuming_a_finished_run_never_repeats_its_result(fuzz, tmp_path):
    assert fuzz("--max-examples=2").returncode == fuzz("--resume", "--max-examples=3").returncode == 0
    assert len(Folder(tmp_path / "out").runs) == 1
    result = fuzz("--resume", check=lambda _: hitting(FINDING))
    folder = Folder(tmp_path / "out")
    assert (result.returncode, len(folder.runs), folder.latest.programs) == (1, 2, 3) and "a new one" in result.stdout


def test_a_resumed_run_takes_no_cure_from_a_file_that_only_its_folder_names(fuzz, tmp_path):
    known = tmp_path / "known.toml"
    known.write_text("format = 1")
    assert fuzz("--known=known.toml", check=interrupted_after(CHECKED)).returncode == 130
    assert fuzz("--resume", "--max-examples=2").returncode == 0
    entry = f"name = 'mine'\nkind = 'output'\nstage = 'torchscript'\nwitness = '{chain('sin').to_json()}'"
    known.write_text(f"format = 1\n[[known]]\n{entry}\ncure = 'raise SystemExit'")
    refused(fuzz("--resume"), f"--known {known}, which holds a cure")
    assert "holds a cure" not in fuzz("--resume", "--known=known.toml").stderr


@pytest.mark.parametrize(
    ("columns", "code"),
    [
        ([[GONE, GONE]], 0),
        ([[GONE, "not run"], [GONE, GONE]], 0),
        ([["not run", SHOWS]], 1),
        ([[GONE, "not run"]], 2),
        ([[GONE, GONE], ["not run", "not run"]], 2),
    ],
)
def test_replay_passes_only_if_each_finding_and_each_build_ran(gradsift_here, tmp_path, columns, code):
    folder = Folder(tmp_path / "out")
    for finding in (FINDING, KNOWN):
        folder.add(FindingFiles(finding, {}))
    answers = [(BUILD, column) for column in columns]
    with mock.patch.object(replay, "replay", side_effect=answers), mock.patch.object(replay, "require_valid"):
        assert gradsift_here("replay", "out", *[f"--python={sys.executable}"] * len(columns)).returncode == code


@pytest.mark.parametrize("where", ["closed pipe", "full disk", "both streams"])
def test_output_that_cannot_be_written_exits_2(tmp_path, where):
    reader, pipe = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as full, open(pipe, "w") as closed:
        stdout, stderr = (
            closed if where == "closed pipe" else full,
            full if where == "both streams" else subprocess.PIPE,
        )
        command = [sys.executable, "-c", "from gradsift.harness.cli import main; main()", "--help"]
        result = subprocess.run(command, stdout=stdout, stderr=stderr, text=True)
    assert result.returncode == 2 and (stderr is full or result.stderr.startswith("gradsift: cannot write its output"))


def test_a_finding_that_could_not_be_printed_fails_the_next_run(fuzz, monkeypatch):
    reader, pipe = os.pipe()

    def check(_):
        os.close(reader)
        return hitting(FINDING)

    with open(pipe, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        refused(fuzz("--max-examples=1", check=check), "cannot write its output: Broken pipe")
    assert fuzz("--max-examples=1").returncode == 1


def test_an_exit_in_a_users_code_is_not_the_commands(gradsift_here, monkeypatch):
    monkeypatch.setattr(searching, "worker_pool", lambda *_: sys.exit(0))
    refused(gradsift_here("fuzz", "--known=none"), "test_exit_codes.py called sys.exit(0)")


def test_a_requeued_job_resumes_only_a_run_that_it_began_and_did_not_finish(tmp_path):
    def nightly(job, restarts, **more):
        slurm = {"SLURM_JOB_ID": job, "SLURM_RESTART_COUNT": str(restarts)}
        environment = {"PATH": "/usr/bin:/bin", "GRADSIFT": "echo", "GRADSIFT_OUT": str(tmp_path), **slurm, **more}
        return subprocess.run([ROOT / "ci" / "nightly"], env=environment, capture_output=True, text=True)

    def resumes(job, restarts):
        return "--resume" in nightly(job, restarts).stdout.split()

    def run_saves(finished):
        os.utime(tmp_path / ".slurm-job", (0, 0))
        Folder(tmp_path).save(replace(Folder(ROOT / "tests/stored/campaign1").latest, finished=finished))

    assert not resumes("1", 0) and not resumes("1", 1)
    run_saves(finished=False)
    assert resumes("1", 2) and resumes("1", 3)
    # The next night's is requeued before it starts, and then again before its run does.
    assert not resumes("2", 1) and not resumes("2", 2)
    run_saves(finished=True)
    assert not resumes("2", 3)
    refused(nightly("3", 0, GRADSIFT_OUT="/dev/null/out"), "cannot write to")


@pytest.mark.parametrize(("counted", "code"), [(CHECKED.counted, 0), ([], 2), (["mismatches"], 2)])
def test_pytest_judges_the_sum_of_its_shards(counted, code):
    whole, terminal = WholeRun(), mock.Mock()
    session = mock.Mock(exitstatus=pytest.ExitCode.OK, **{"config.option.gradsift_focus": None})
    for _ in range(4):
        tallies = {"aot": {"proven": 1}}
        tally.add(tallies, "aot", counted)
        for when in ("call", "teardown"):
            properties = [(TALLIES, json.dumps(tallies))]
            whole.pytest_runtest_logreport(SimpleNamespace(when=when, user_properties=properties, keywords={"live"}))
    whole.pytest_sessionfinish(session)
    whole.pytest_terminal_summary(terminal)
    assert session.exitstatus == code and "aot: 4 programs" in terminal.write_line.call_args_list[0].args[0]
