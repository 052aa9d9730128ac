"""The reports of a folder, and merging folders."""

import json
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from builders import ROOT, STORED, call, program, refused
from msgspec.structs import replace

from gradsift.harness.report.run_report import write_reports
from gradsift.harness.report.run_report.graph import draw
from gradsift.harness.store.finding import FindingFiles
from gradsift.harness.store.folder import Folder, one_finding
from gradsift.harness.store.merge import merge
from gradsift.strategies.constructs.declared.regions.checkpoint import Checkpoint

FINDING = one_finding(STORED)[1]
# A folder as the first release wrote it.
CAMPAIGN = ROOT / "tests" / "stored" / "campaign1"
SUMMARY = Folder(CAMPAIGN).latest
STORED_SUMMARY = json.loads((CAMPAIGN / "summary.json").read_text())
HOSTILE = '</pre><script>alert("x")</script> | `a` ]]> \x1b[0m {{ 7 * 7 }}'


def night(path, run, *findings, **fields):
    """A run that hit each finding twice."""
    folder = Folder(path)
    added = [finding for finding in findings if folder.add(FindingFiles(finding, {"repro.py": finding.title.encode()}))]
    new = [finding.id for finding in added if finding.status == "new"]
    for finding in findings * 2:
        folder.hit(finding.bug)
    hits = {folder.findings[finding.signature].id: 2 for finding in findings}
    folder.save(replace(SUMMARY, run=run, programs=10, hits=hits, new=dict.fromkeys(new, 1.0), **fields))
    return folder


def bug(name, **fields):
    return replace(FINDING, **{"id": name * 6, "signature": name, "title": f"bug {name}", "hits": 0, **fields})


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.marked = [], "", []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data
        if self.tags and self.tags[-1][0] == "mark":
            self.marked.append(data)
            self.tags.append(("", {}))


def test_new_findings_come_first_and_text_stays_text(tmp_path):
    night(tmp_path, "1", bug("a"))
    values = {"eager": "[1.5, -2., 3.]", "compiled": "[1.50, 7., 3.]"}
    write_reports(night(tmp_path, "2", bug("b", title=HOSTILE, values=values), bug("c", status="flaky")))
    page = Page(tmp_path / "report.html")
    assert [attributes["id"] for tag, attributes in page.tags if tag == "details"] == ["b" * 6, "a" * 6, "c" * 6]
    assert "not replayed in this run (1)" in page.text and "Still failing (" not in page.text
    assert HOSTILE in page.text and page.marked[0] == "7."
    assert not [tag for tag, attributes in page.tags if tag in ("script", "link") or "src" in attributes]

    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("failures"), suite.get("skipped")) == ("1", "2")
    assert "<script>" in suite.find("testcase/failure").text
    row = next(line for line in (tmp_path / "summary.md").read_text().splitlines() if "bbbbbb" in line)
    assert row.replace("\\|", "").count("|") == 6 and "<script" not in row.replace("\\<", "")


def test_the_drawing_marks_aliases_writes_and_regions():
    steps = [call("t1 = sin x1"), call("t2 = alias t1"), call("add_ t2 x1"), Checkpoint((call("t3 = cos t1"),))]
    drawing = draw(program(*steps, outputs="t3"))
    assert [box.value for box in drawing.boxes if box.colour == 0] == ["t1", "t2", "t2"]
    assert [box.label for box in drawing.boxes if box.role == "write"] == ["add_(t2, x1)"]
    (frame,) = drawing.frames
    assert [box.value for box in drawing.boxes if frame.top < box.y < frame.bottom] == ["t3"]


def test_shards_of_one_state_merge_with_every_hit_counted_once(tmp_path):
    night(tmp_path / "state", "0", bug("a"), bug("d"))
    one, two = (shutil.copytree(tmp_path / "state", tmp_path / name) for name in "12")
    first = night(one, "1", bug("a"), bug("b", steps=5))
    first.update(replace(first.findings["d"], state="fixed"))
    second = night(two, "2", bug("b", id="eeeeee", steps=1, title="smaller"), bug("c", id="bbbbbb"))
    for _ in range(2):
        merge([first, second], Folder(tmp_path / "state"))
        merged = Folder(tmp_path / "state")
        assert {name: finding.hits for name, finding in merged.findings.items()} == {"a": 4, "b": 4, "c": 2, "d": 2}
        assert len({finding.id for finding in merged.findings.values()}) == 4
        assert (merged.place(merged.findings["b"]) / "repro.py").read_text() == "smaller"
        assert merged.findings["d"].state == "fixed"
        assert (merged.latest.programs, len(merged.runs)) == (20, 4)
        assert set(merged.latest.new) == {merged.findings[name].id for name in "bc"}


def test_a_merge_keeps_the_programs_behind_internal_errors(tmp_path):
    shard = night(tmp_path / "shard", "1", bug("a", status="pending"))
    shard.discard(["a"], shard.run_place(shard.latest) / "internal-errors")
    merge([shard], Folder(tmp_path / "all"))
    assert one_finding(tmp_path / "all/runs/1/internal-errors/aaaaaa")[1].signature == "a"


def test_a_released_folder_reports_and_merges(gradsift_here, tmp_path):
    shutil.copytree(CAMPAIGN, tmp_path / "old")
    assert (
        gradsift_here("report", "old").returncode == gradsift_here("merge", "old", "old/", "--out=all").returncode == 0
    )
    assert Folder(tmp_path / "all").latest.programs == SUMMARY.programs
    for finding in Folder(CAMPAIGN).findings.values():
        assert Folder(tmp_path / "all").findings[finding.signature] == finding
        assert finding.title in Page(tmp_path / "old" / "report.html").text
    refused(gradsift_here("fuzz", "--resume", "--out=all"), "nothing to resume")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"format": 1, "run"', "is not a summary"),
        (b'{"format": 2}', "format 2"),
        (b" " * 2**23 + b"{}", "8 MiB"),
        (b'{"format": 1, "later": ' + b"[" * 10**5, "is not a summary"),
        (b'{"format": ' + b"9" * 5000 + b"}", "is not a summary"),
        (json.dumps(STORED_SUMMARY | {"checked": 10**400}).encode(), "`checked` holds a number that is negative or"),
        (json.dumps(STORED_SUMMARY | {"pairs": {"view write": -1}}).encode(), "`pairs` holds a number"),
    ],
    ids=["cut short", "newer", "oversized", "deep", "endless number", "huge count", "negative count"],
)
def test_a_bad_summary_is_refused_and_left_as_it_is(gradsift_here, tmp_path, content, cause):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "summary.json").write_bytes(content)
    for command in (["fuzz", "--out=out"], ["report", "out"], ["merge", "out", "--out=all"]):
        refused(gradsift_here(*command), cause)
    assert (tmp_path / "out" / "summary.json").read_bytes() == content


def test_a_merge_keeps_the_repro_that_shows_and_the_id_of_a_settled_finding(tmp_path):
    old = bug("a", steps=1, state="fixed", last_seen="2026-01-01T00:00:00+00:00")
    first = night(tmp_path / "1", "1", bug("b", signature="pending | 1", status="pending"), bug("c"))
    first.add(FindingFiles(old, {"repro.py": b"passes"}))
    second = night(tmp_path / "2", "2", bug("a", steps=4, state="regressed"), bug("b"))
    merge([second, first], first)
    merged = Folder(tmp_path / "1")
    assert {name: finding.id for name, finding in merged.findings.items()} == {name: name * 6 for name in "abc"}
    assert (merged.findings["a"].state, merged.findings["a"].steps) == ("regressed", 4)
    assert "c" * 6 in merged.latest.new


@pytest.mark.parametrize(
    ("later", "new"),
    [({"status": "flaky"}, 2), ({"status": "preexisting"}, 2), ({"status": "known"}, 2), ({"state": "fixed"}, 0)],
    ids=["flaky", "preexisting", "known", "fixed"],
)
def test_everything_that_a_merge_writes_counts_the_same_new_findings(gradsift_here, tmp_path, later, new):
    night(tmp_path / "1", "1", bug("a"), bug("b"))
    second = night(tmp_path / "2", "2")
    for name in "ab":
        second.add(FindingFiles(bug(name, last_seen="2999-01-01T00:00:00+00:00", **later), {}))
    # As pytest leaves a folder.
    Folder(tmp_path / "3").add(FindingFiles(bug("c"), {}))
    printed = gradsift_here("merge", "1", "2", "3", "--out=all").stdout
    assert len(Folder(tmp_path / "all").latest.new) == new + 1 and f"{new + 1} new" in printed
    assert f"gradsift: {new + 1} new" in (tmp_path / "all/summary.md").read_text()
    assert ElementTree.parse(tmp_path / "all/junit.xml").find("testsuite").get("failures") == str(new + 1)


def test_a_headline_leaves_out_no_open_finding(tmp_path):
    night(tmp_path, "1", bug("a"), bug("b", status="pending"))
    write_reports(night(tmp_path, "2"))
    assert "0 fixed, 1 open and not replayed, 1 not yet shrunk" in (tmp_path / "summary.md").read_text()
