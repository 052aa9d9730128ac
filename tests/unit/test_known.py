import re

import pytest
from builders import ROOT, STORED, call, chain, program
from msgspec.structs import replace

from gradsift.harness.errors import CannotRun
from gradsift.harness.minimize.patterns import matches, sites
from gradsift.harness.run import emulation
from gradsift.harness.store import known_file
from gradsift.harness.store.folder import one_finding
from gradsift.strategies.tracing.validate import trace

ENTRY = f"""format = 1

[[known]]
name = "mine"  # ours
kind = "gradient"
stage = "aot"
patterns = [["op:erf"]]
witness = '{chain("erf").to_json()}'
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "known.toml"


def test_every_shipped_reproducer_has_its_own_pattern():
    for shipped in known_file.load(None):
        reproducer = shipped.entry.program
        assert any(matches(pattern, sites(reproducer, trace(reproducer))) for pattern in shipped.entry.patterns), (
            shipped.origin
        )


@pytest.mark.parametrize(
    ("use", "discarded"),
    [
        (call("sin_ t1"), True),
        (call("add_ t1 t2"), True),
        (call("add_ t2 t1"), False),
        (call("record t1", tag=1), False),
    ],
)
def test_a_draw_is_discarded_if_nothing_depends_on_it(use, discarded):
    model = program(call("t1 = times_rand x1"), call("t2 = neg x1"), use, outputs="t2")
    assert matches(("random discarded",), sites(model, trace(model))) == discarded


def test_each_shipped_cause_is_in_the_docs_with_its_script():
    entries = [each.entry for each in known_file.load(None) if each.entry.device != "cuda"]
    causes = {entry.name for entry in entries if not entry.same_cause_as}
    assert {entry.same_cause_as for entry in entries} - {""} <= causes
    page = (ROOT / "docs" / "bugs.md").read_text(encoding="utf-8")
    assert not [entry.name for entry in entries if f"`{entry.name}`" not in page], "run python ci/bugs.py"
    scripts = {path.stem for path in (ROOT / "docs" / "repros").glob("*.py")} - {"gpu_emulation"}
    assert set(re.findall(r"\(repros/(.*?)\.py\)", page)) - {"gpu_emulation"} == scripts == causes
    assert (ROOT / "docs" / "repros" / emulation.FILE).read_text(encoding="utf-8") == emulation.source()


def test_a_users_file_is_read_on_top_however_it_was_saved(file):
    file.write_bytes(b"\xef\xbb\xbf" + ENTRY.replace("\n", "\r\n").encode())
    assert [each.entry.name for each in known_file.load(str(file))] == [
        *(each.entry.name for each in known_file.load(None)),
        "mine",
    ]
    assert known_file.load("none") == []


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"gradient"', '"gradients"', "entry 1 ('mine'): Invalid enum value 'gradients'"),
        ("op:erf", "op:erff", "entry 1 ('mine'): there is no trait 'op:erff'; did you mean 'op:erf'?"),
        ("patterns", "pattern", "entry 1 ('mine'): Object contains unknown field `pattern`"),
        ('[["op:erf"]]', "[]", "entry 1 ('mine'): it needs patterns"),
        ('[["op:erf"]]', "[[]]", "entry 1 ('mine'): a pattern is empty"),
        ('"outputs"', '"results"', "entry 1 ('mine'): `witness` is not a program"),
        (
            '"aot"',
            '"compiled_autograd"',
            "no pipeline has stage compiled_autograd with needs_compiled_autograd = false",
        ),
        ('"mine"', "mine", "line 4"),
        ("format = 1", "format = 2", "needs a newer gradsift"),
    ],
)
def test_a_mistake_names_the_file_the_entry_and_the_cause(file, old, new, cause):
    file.write_text(ENTRY.replace(old, new))
    with pytest.raises(CannotRun, match=f"{re.escape(str(file))}.*{re.escape(cause)}"):
        known_file.load(str(file))


def test_accepting_keeps_what_the_user_wrote_and_adds_a_finding_once(file):
    finding = replace(one_finding(STORED)[1], title='a "title"\nwith [[known]] in it')
    file.write_text(ENTRY)
    assert known_file.accept(finding, file)
    assert not known_file.accept(finding, file)
    assert file.read_text().startswith(ENTRY)
    entry = known_file.load(str(file))[-1].entry
    assert (entry.title, entry.program, entry.patterns) == (finding.title, finding.program, finding.patterns)


def test_accepting_leaves_a_broken_file_alone(file):
    file.write_text("format = ")
    with pytest.raises(CannotRun):
        known_file.accept(one_finding(STORED)[1], file)
    assert file.read_text() == "format = "
