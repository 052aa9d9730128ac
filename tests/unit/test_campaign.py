"""What a campaign does with its workers' answers, which are scripted here."""

import asyncio
import pickle
from collections import Counter
from unittest import mock

import msgspec
import pytest
from builders import STORED, chain
from msgspec.structs import replace

from gradsift.harness.campaign import tasks
from gradsift.harness.campaign.campaign import Campaign
from gradsift.harness.campaign.options import make_options
from gradsift.harness.campaign.pool import WorkerLost
from gradsift.harness.run.proof import Proof
from gradsift.harness.run.target import Build
from gradsift.harness.store import tally
from gradsift.harness.store.finding import FindingFiles
from gradsift.harness.store.folder import Folder, one_finding
from gradsift.harness.store.summary import Budget, Outcome
from gradsift.oracles.judge.verdict import Verdict

FINDING = replace(one_finding(STORED)[1], preloads=())
BUILD = Build("2.11.0", "abc", None, "3.11", "linux", "cpu", "", False, None, True, True, ())


def pending(name):
    finding = replace(FINDING, id=name * 6, signature=f"pending | {name}", status="pending")
    return Outcome(pending=FindingFiles(finding, {}))


def minimized(outcome):
    finding = replace(FINDING, signature=f"bug {outcome.pending.finding.id}")
    files = FindingFiles(finding, {}, outcome.pending.finding.signature)
    return Outcome(hits={**outcome.hits, finding.signature: finding.bug}, write_ups=[*outcome.write_ups, files])


def run(path, check, minimize=minimized, workers=1, **budget):
    """Each task costs 100 CPU seconds."""

    class Host:
        seconds = 0

        async def perform(self, task, options, *args):
            if task is tasks.start:
                return BUILD, 0
            if task is tasks.prove:
                return Proof(True), 0
            await asyncio.sleep(0)
            self.seconds += 100
            answer = check(args[1][1]) if task is tasks.check else minimize(args[1])
            return (await answer if asyncio.iscoroutine(answer) else answer), self.seconds

        def close(self):
            pass

    options = make_options(pipelines=["aot"], known_file="none")
    return Campaign(options, Budget(**budget), 0, Folder(path), mock.Mock()).run(workers, Host)


def statuses(path):
    return {finding.id: finding.status for finding in Folder(path).findings.values()}


def test_each_mismatch_is_stored_before_it_is_minimized_and_keeps_its_id(tmp_path):
    stored = []

    def minimize(outcome):
        stored.append(statuses(tmp_path))
        return replace(minimized(outcome), pending=pending("b").pending if len(stored) == 1 else None)

    summary = run(tmp_path, lambda _: pending("a"), minimize, examples=1)
    assert stored == [{"aaaaaa": "pending"}, {"aaaaaa": "pending", "bbbbbb": "pending"}]
    assert statuses(tmp_path) == {"aaaaaa": "new", "bbbbbb": "new"} and summary.programs == 1
    # The time to find them leaves out the time to minimize them.
    assert summary.cpu_seconds - max(summary.new.values()) == pytest.approx(300, abs=10)


@pytest.mark.parametrize(("losses", "left", "errors"), [(1, {"aaaaaa": "new"}, 0), (2, {}, 1)])
def test_a_minimization_goes_to_one_new_worker_without_a_second_check(tmp_path, losses, left, errors):
    check, deaths = mock.Mock(return_value=pending("a")), [WorkerLost()] * losses

    def minimize(outcome):
        if deaths:
            raise deaths.pop()
        return minimized(outcome)

    with mock.patch.object(tally, "LEAST_TRIED", 1):
        summary = run(tmp_path, check, minimize, examples=1)
    assert (check.call_count, summary.lost_workers, summary.internal_errors) == (1, 1, errors)
    assert statuses(tmp_path) == left


def test_enough_failures_leave_another_workers_program_unfinished_and_nothing_pending(tmp_path):
    async def minimize(outcome):
        await asyncio.sleep(0 if outcome.pending.finding.id == "aaaaaa" else 1000)
        return minimized(outcome)

    summary = run(tmp_path, lambda index: pending("ab"[index]), minimize, workers=2, failures=1)
    assert (statuses(tmp_path), summary.unfinished) == ({"aaaaaa": "new"}, [1])


def test_every_field_that_a_summary_shares_with_a_verdict_is_counted(tmp_path):
    fields = list(vars(Verdict()))
    numbers = Counter({name: position + 1 for position, name in enumerate(fields)})
    summary = run(tmp_path, lambda index: Outcome(counted=fields[index:]), examples=len(fields))
    counts = {name: value for name, value in msgspec.structs.asdict(summary).items() if name in fields}
    assert len(counts) == 14 and counts == {name: numbers[name] for name in counts}


def test_a_program_is_spelt_the_same_after_it_has_been_to_another_process():
    assert pickle.loads(pickle.dumps(chain("sin"))).to_json() == chain("sin").to_json()
