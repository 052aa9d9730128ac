import shutil

import pytest
from builders import STORED
from msgspec.structs import replace

from gradsift.harness.errors import CannotRun
from gradsift.harness.store.finding import FindingFiles
from gradsift.harness.store.folder import Folder, find_findings, one_finding

FINDING = one_finding(STORED)[1]


def sighting(**changes):
    return FindingFiles(replace(FINDING, **changes), {"repro.py": b""})


def test_a_finding_is_new_once_and_again_when_it_regresses(tmp_path):
    first = Folder(tmp_path)
    assert first.add(sighting()) and not first.add(sighting())
    first.hit(FINDING.bug)

    second = Folder(tmp_path)
    assert not second.add(sighting(id="abcdef"))
    second.update(replace(second.findings[FINDING.signature], state="fixed"))

    assert Folder(tmp_path).add(sighting(id="abcdef"))
    (stored,) = find_findings(tmp_path).values()
    assert (stored.id, stored.state, stored.hits) == (FINDING.id, "regressed", FINDING.hits + 1)


def test_what_is_new_in_a_run_is_not_excused_later_in_it(tmp_path):
    folder = Folder(tmp_path)
    assert folder.add(sighting(status="preexisting")) and folder.add(sighting())
    assert not folder.add(sighting(status="preexisting"))


def test_a_finding_without_a_stage_replays_as_it_was_run():
    configs = [replace(FINDING, stage=None, needs_compiled_autograd=needs).config for needs in (False, True)]
    assert [config.compiled_autograd for config in configs] == [False, True]


def test_an_environment_variable_that_is_not_utf_8_loses_no_finding(tmp_path):
    Folder(tmp_path).add(sighting(environment={"TORCH_HOME": "/caf\udce9"}))
    assert one_finding(tmp_path)[1].environment == {"TORCH_HOME": "/caf\ufffd"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:200], "is not a finding"),
        (lambda text: text.replace('"format": 1', '"format": 9', 1), "format 9"),
        (lambda text: text.replace('"steps": [', '"steps": [' + '{"steps": [' * 10**4, 1), "is not a finding"),
        (lambda text: text.replace('"hits": ', '"hits": ' + "9" * 5000, 1), "is not a finding"),
    ],
)
def test_a_damaged_or_newer_finding_is_refused_by_name(tmp_path, change, cause):
    file = shutil.copytree(STORED, tmp_path / "findings" / "one") / "finding.json"
    file.write_text(change(file.read_text()))
    with pytest.raises(CannotRun, match=f"finding.json.*{cause}"):
        Folder(tmp_path)
