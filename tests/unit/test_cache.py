"""The cache of active cures saves compiles, and nothing that happens to it changes an answer."""

import os
import time

import pytest
from fake_runner import TOP, Fault, case, runners
from msgspec.structs import replace

from gradsift.harness.store.cache import ActiveCures
from gradsift.harness.triage.known import ACTIVE, Entry, Standing
from gradsift.harness.triage.known_bugs import KnownBugs

ENTRY = Entry(name="erf", kind="output", stage="aot", stored_program=case("erf").program.to_json(), cure="c")
CURED = Fault("erf", cure="c")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADSIFT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def source(tmp_path):
    file = tmp_path / "torch" / "_dynamo" / "guards.py"
    file.parent.mkdir(parents=True)
    file.write_text("a = 1")
    return file


@pytest.fixture
def run(source):
    def standing_and_compiles(*faults, entry=ENTRY, set_up="cpu", loaded_at=None):
        tools, cache = runners(*faults), ActiveCures(set_up, [str(source.parents[1])], loaded_at or time.time())
        standing = KnownBugs([entry], tools, {"cpp": TOP}, proven=cache).standing(entry)
        return standing, tools.warm.compiles + tools.curable.compiles

    return standing_and_compiles


def test_a_cure_is_proved_once_and_its_failure_every_time(run):
    assert [run(), run()] == [(Standing(False), 1)] * 2
    assert [run(CURED), run(CURED)] == [(Standing(True, ACTIVE), 2), (Standing(True, ACTIVE), 0)]


def test_another_entry_set_up_or_variable_is_proved_afresh(run, monkeypatch):
    run(CURED)
    assert not run(entry=replace(ENTRY, cure="d"))[0].active and not run(set_up="cuda")[0].active
    monkeypatch.setenv("TORCHINDUCTOR_PATTERN_MATCHER", "0")
    assert not run()[0].active


def test_an_edit_in_place_is_noticed_though_it_keeps_the_size_and_the_date(run, source):
    run(CURED)
    before = source.stat()
    while source.stat().st_ctime == before.st_ctime:
        source.write_text("a = 2")
        os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not run()[0].active


def test_a_run_that_began_before_an_edit_stores_nothing(run, source, folder):
    run(CURED, loaded_at=source.stat().st_ctime - 1)
    assert not folder.exists()


@pytest.mark.parametrize("spoil", [lambda text: text[:20], lambda text: text.replace(b":1", b":2"), lambda _: b"\xff"])
def test_a_spoilt_file_is_replaced(run, folder, spoil):
    run(CURED)
    (file,) = folder.rglob("*.json")
    file.write_bytes(spoil(file.read_bytes()))
    assert [run(CURED)[1], run(CURED)[1]] == [2, 0]


def test_a_folder_that_cannot_be_written_does_no_harm(run, folder):
    folder.write_text("")
    assert [run(CURED), run(CURED)] == [(Standing(True, ACTIVE), 2)] * 2


def test_old_builds_are_dropped(run, folder):
    for build in range(34):
        run(CURED, set_up=build)
    assert len(list(folder.rglob("*.json"))) == 32
