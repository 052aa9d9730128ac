"""`gradsift sweep` on a tiny alphabet, with a worker that compiles nothing."""

import asyncio
import contextlib
import json
from types import SimpleNamespace

import pytest
from builders import refused

from gradsift.harness.campaign import sweeping, tasks
from gradsift.harness.cli import searching
from gradsift.harness.run.proof import Proof
from gradsift.harness.run.target import Build
from gradsift.harness.store.summary import Outcome
from gradsift.strategies.sweep.alphabet import Alphabet, Letter
from gradsift.strategies.sweep.order import Order
from gradsift.strategies.sweep.space import Space

BUILD = Build("2.11.0", "abc", None, "3.11", "linux", "cpu", "", False, None, True, True, ())


@pytest.fixture
def command(gradsift_here, monkeypatch, tmp_path):
    """Each call gives the command's result, with the swept programs that it checked and its summary."""

    def run(*args, out="out", ops=("neg", "mul", "zero_"), stop_after=None, fails=False):
        space, checked, failed = Space(Alphabet(tuple(map(Letter, ops)))), [], []

        def order_of(_, swept):
            return Order([space] * len(swept.pipelines), swept.size, swept.seed)

        def check(options, _, source):
            if len(checked) == stop_after:
                raise KeyboardInterrupt
            if fails and len(checked) == 1 and not failed:
                failed.append(source)
                raise OSError("no space left")
            if isinstance(source, tasks.Swept):
                checked.append((source.pipeline, order_of(options, source).program(source.index).to_json()))
            return Outcome(counted=["compiled", "checked"])

        answers = {tasks.start: lambda _: BUILD, tasks.prove: lambda *_: Proof(True), tasks.check: check}

        async def perform(task, *args):
            await asyncio.sleep(0)
            return answers.get(task, task)(*args), 0

        host = SimpleNamespace(perform=perform, close=lambda: None)
        monkeypatch.setattr(tasks, "_order_of", order_of)
        monkeypatch.setattr(tasks, "_SAMPLE", 8)
        monkeypatch.setattr(sweeping, "_BLOCK", 3)
        monkeypatch.setattr(searching, "worker_pool", lambda *_: contextlib.nullcontext((lambda: host, 2)))
        fresh = [] if "--resume" in args else ["--pipeline=aot", "--known=none"]
        result = gradsift_here(*args, f"--out={out}", *fresh)
        result.checked, file = checked, tmp_path / out / "summary.json"
        result.summary = json.loads(file.read_text()) if file.exists() else None
        return result

    return run


def test_a_whole_sweep_runs_each_program_once_on_each_pipeline_and_says_so(command, tmp_path):
    result = command("sweep", "--size=2", "--pipeline=cpp")
    space = result.summary["space"]
    assert result.returncode == 0 and len(set(result.checked)) == len(result.checked) == result.summary["programs"]
    assert space["1"] == {"programs": 8, "run": 8, "estimated": False}
    assert space["2"] == {"programs": len(result.checked) - 8, "run": len(result.checked) - 8, "estimated": False}
    assert {each for pipeline, each in result.checked if pipeline == "aot"} == {each for _, each in result.checked}
    assert all(each.count('"op"') == 1 for _, each in result.checked[:8])
    assert "swept size 1: 8 of 8 programs" in result.stdout and "--resume" not in result.stdout
    assert "size 1: 8 of 8" in (tmp_path / "out/summary.md").read_text()


def test_a_size_too_large_to_count_is_run_whole_all_the_same(command, monkeypatch):
    whole = command("sweep", out="whole")
    monkeypatch.setattr(sweeping, "_COUNTED_UP_TO", 0)
    assert command("sweep", "--max-examples=6").summary["space"]["2"]["estimated"]
    rest = command("sweep", "--resume")
    assert rest.summary["space"] == whole.summary["space"]


def test_shards_with_any_seeds_share_the_programs_out_and_merge_to_the_whole(command, gradsift_here, tmp_path):
    whole = command("sweep")
    parts = [command("sweep", f"--shard={number}/3", out=f"shard{number}") for number in range(3)]
    assert sorted(each for part in parts for each in part.checked) == sorted(whole.checked)
    assert gradsift_here("merge", "shard0", "shard1", "shard2", "--out=merged").returncode == 0
    assert json.loads((tmp_path / "merged/summary.json").read_text())["space"] == whole.summary["space"]


def test_a_merge_counts_a_repeated_shard_once_and_other_pipelines_apart(command, gradsift_here, tmp_path):
    def merged(*folders):
        assert gradsift_here("merge", *folders, f"--out={''.join(folders)}").returncode == 0
        return json.loads((tmp_path / "".join(folders) / "summary.json").read_text())

    half = command("sweep", "--shard=0/2", out="a").summary
    command("sweep", "--shard=2/2", out="b")
    assert merged("a", "b")["space"] == half["space"] and not merged("b", "a")["sweep"]["complete"]
    command("sweep", "--shard=1/2", "--pipeline=cpp", out="c")
    assert merged("a", "c")["space"]["2"]["programs"] == 3 * half["space"]["2"]["programs"]


def test_a_program_that_ended_in_an_internal_error_is_still_to_do(command):
    first = command("sweep", "--size=1", fails=True)
    assert first.returncode == 2 and not first.summary["sweep"]["complete"]
    assert len(command("sweep", "--resume").checked) == 1


def test_shards_carry_on_from_a_merge_only_as_far_as_all_of_them_came(command, gradsift_here):
    def night(shard, out):
        return command("fuzz", "--with-sweep", "--max-examples=10", f"--shard={shard}/2", out=out).checked

    first, second = night(1, "a"), night(2, "b")
    gradsift_here("merge", "a", "--out=alone")
    assert night(2, "alone") == second and night(2, "a") == second
    night(1, "c")
    gradsift_here("merge", "b", "c", "--out=both")
    assert night(1, "both")[0] != first[0]


def test_a_sweep_with_nothing_to_give_does_not_hold_up_generation(command, monkeypatch):
    monkeypatch.setattr(sweeping, "_COUNTED_UP_TO", 0)
    night = command("fuzz", "--with-sweep", "--max-examples=4", ops=("detach",)).summary
    assert night["drawn"] == 4 and night["sweep"]["next"] <= 12


def test_resuming_leaves_nothing_out_and_repeats_nothing(command):
    whole = command("sweep", "--size=3", out="whole")
    parts = [command("sweep", "--size=1"), command("sweep", "--resume", "--size=3", "--max-examples=5")]
    assert len(parts[1].checked) == 5 and "--resume carries on" in parts[1].stdout
    parts += [command("sweep", "--resume", stop_after=7), command("sweep", "--resume")]
    assert [part.returncode for part in parts] == [0, 0, 130, 0]
    assert sorted(each for part in parts for each in part.checked) == sorted(whole.checked)
    assert parts[-1].summary["space"] == whole.summary["space"]
    assert "this is a new one" in command("sweep", "--resume", "--max-examples=1").stdout


def test_each_night_carries_the_sweep_on_and_a_new_alphabet_starts_it_over(command):
    nights = [command("fuzz", "--with-sweep", "--max-examples=8") for _ in range(2)]
    assert all(len(night.checked) == 8 - night.summary["drawn"] >= 3 for night in nights)
    assert set(nights[0].checked).isdisjoint(nights[1].checked)
    assert command("fuzz", "--with-sweep", "--max-examples=8", ops=("neg", "tanh")).summary["space"]["1"]["run"] == 2


def test_what_cannot_be_swept_or_resumed_is_refused(command):
    for shard in ("3/2", "1/0", "2", "a/b", "-1/2"):
        refused(command("sweep", f"--shard={shard}"), "I/N with I from 1 to N")
    refused(command("sweep", "--size=0"), "--size is from 1 to")
    refused(command("fuzz", "--shard=1/2"), "needs --with-sweep")
    refused(command("sweep", ops=("detach",), out="empty"), "nothing was checked")
    command("sweep", "--max-examples=2", "--shard=1/2")
    refused(command("fuzz", "--resume"), "one of `gradsift sweep`")
    refused(command("sweep", "--resume", "--shard=2/2"), "had --shard 1/2")
    refused(command("sweep", "--resume", "--size=1"), "had --size 2")
    refused(command("sweep", "--resume", ops=("neg",)), "other ops or constructs")
