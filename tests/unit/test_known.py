import re
import tomllib

import pytest
from builders import ROOT, STORED, chain
from msgspec.structs import replace

from gradsift.harness.errors import CannotRun
from gradsift.harness.run import emulation
from gradsift.harness.store import known_file
from gradsift.harness.store.folder import one_finding
from gradsift.strategies.tracing.validate import is_valid

ENTRY = f"""format = 1

[[known]]
name = "mine"  # ours
kind = "gradient"
stage = "aot"
witness = '{chain("erf").to_json()}'
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "known.toml"


def test_each_shipped_bug_is_one_file_of_valid_programs():
    for path in known_file.SHIPPED.glob("*.toml"):
        (table,) = tomllib.loads(path.read_text(encoding="utf-8"))["known"]
        assert table["name"] == path.stem and not {"patterns", "steer", "same_cause_as"} & set(table)
    for shipped in known_file.load(None):
        assert all(is_valid(each.program) and each.title for each in shipped.entry.reproducers), shipped.origin
        assert all(each.detail for each in shipped.entry.reproducers if each.symptom.is_failure), shipped.origin


def test_each_shipped_silent_bug_has_a_cure_or_says_why_not():
    for entry in (each.entry for each in known_file.load(None)):
        if not (entry.cure or all(each.symptom.is_failure for each in entry.reproducers)):
            assert "# No cure: " in (known_file.SHIPPED / f"{entry.name}.toml").read_text(encoding="utf-8"), entry.name


def test_each_shipped_cause_is_in_the_docs_with_its_script():
    entries = [each.entry for each in known_file.load(None) if each.entry.device != "cuda"]
    causes = {entry.name for entry in entries}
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
        ("kind", "kinds = 1\nkind", "entry 1 ('mine'): Object contains unknown field `kinds`"),
        ("kind", "cure = 'edit('\nkind", "entry 1 ('mine'): `cure` is not Python"),
        pytest.param('"aot"', "[" * 5000 + "]" * 5000, "nested too deeply", id="deep arrays"),
        pytest.param("kind", "a" + ".a" * 2000 + " = 1\nkind", "unknown field `a`", id="deep keys"),
        pytest.param("format = 1", f"format = {'9' * 5000}", "integer", id="huge integer"),
        pytest.param("format = 1", f"format = 0x{'f' * 5000}", "a newer gradsift", id="huge hexadecimal"),
        pytest.param("kind", f"errors = {{a = 0x{'f' * 5000}}}\nkind", "errors", id="huge error"),
        pytest.param('"steps":[', f'"steps":{"[" * 100000}', "`witness` is not a program", id="deep program"),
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
    assert (entry.title, entry.program, entry.cure) == (finding.title, finding.program, "")


def test_a_cure_and_the_errors_are_accepted_as_they_are(file):
    finding = replace(one_finding(STORED)[1], errors={"x1.grad": 0.25, "out[0]": 1e-8})
    cure = "edit(f, \"\"\"\\n\"\"\", '''x''')\n# [[known]]\n"
    assert known_file.accept(finding, file, cure)
    entry = known_file.load(str(file))[-1].entry
    assert (entry.cure, entry.errors) == (cure, finding.errors)
    with pytest.raises(CannotRun, match="already"):
        known_file.accept(finding, file, "patch(a, 'b', 1)")


def test_the_first_releases_keys_are_still_read(file):
    file.write_text(ENTRY + 'patterns = [["op:erf one_cell"]]\nsteer = false\nsame_cause_as = "other"\n')
    assert known_file.load(str(file))[-1].entry.program == chain("erf")


def test_accepting_leaves_a_broken_file_alone(file):
    file.write_text("format = ")
    with pytest.raises(CannotRun):
        known_file.accept(one_finding(STORED)[1], file)
    assert file.read_text() == "format = "
