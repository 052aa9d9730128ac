"""What release e8dac07 wrote, and a program written against it. Only the public interface is used here."""

import json
import shutil
import subprocess
import sys

import pytest
from builders import FAULTS, PLAIN, ROOT

from gradsift.oracles import to_python
from gradsift.strategies import Program

# As that release wrote it, less the findings' graphs and with the preload's path made relative.
RELEASE = ROOT / "tests" / "stored" / "release1"
FAULT = ["--preload", FAULTS / "functionalization_skips_copy_back.py"]


def stored(folder):
    files = [folder / "summary.json", *folder.glob("findings/*/finding.json")]
    documents = {file.relative_to(folder): json.loads(file.read_text()) for file in files}
    for fields in documents.values():
        if "program" in fields:
            # With or without its defaults spelt out, it is the same program.
            fields["program"] = Program.from_json(json.dumps(fields["program"]))
    return documents


def test_its_programs_of_every_construct_open_whole():
    for line in (RELEASE / "programs.jsonl").read_text().splitlines():
        program = Program.from_json(line)
        assert program.to_json() == line
        compile(to_python(program), "<program>", "exec")


def test_its_campaign_folder_is_reported_and_merged_with_nothing_lost(gradsift, tmp_path):
    shutil.copytree(RELEASE / "campaign", tmp_path / "old")
    assert gradsift("report", "old").returncode == gradsift("merge", "old", "--out=new").returncode == 0
    old, new = stored(tmp_path / "old"), stored(tmp_path / "new")
    assert old == stored(RELEASE / "campaign") and len(old) == 3
    for name, fields in old.items():
        # A merged summary is a run of its own, with its times rounded.
        assert {key for key in fields if new[name][key] != fields[key]} <= {"run", "merged", "checking_seconds"}
        assert fields.get("title", fields["torch"]) in (tmp_path / "new" / "report.html").read_text()


@pytest.mark.slow
def test_its_findings_replay_and_its_known_findings_still_excuse_them(gradsift, tmp_path):
    folder = shutil.copytree(RELEASE / "campaign", tmp_path / "out")
    assert gradsift("replay", folder, *FAULT).stdout.count(" shows ") == 2
    assert gradsift("replay", folder).returncode == 0
    options = ["--pipeline=aot", "--seed=0", "--workers=1", "--max-examples=1", *PLAIN]
    result = gradsift("fuzz", "--known", RELEASE / "known.toml", "--out", folder, *FAULT, *options)
    assert result.returncode == 0, result.stdout
    summary, *findings = stored(folder).values()
    assert {finding["status"] for finding in findings} == {"known"}
    assert {"8cc083a0bd", "e136984f87"} <= set(summary["steering"])


@pytest.mark.slow
def test_a_users_program_runs_unedited(tmp_path):
    shutil.copy(RELEASE / "users_program.py", tmp_path)
    command = [sys.executable, "-m", "pytest", "users_program.py", "--gradsift-pipeline=aot", "--gradsift-known=none"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "4 passed" in result.stdout, result.stdout
