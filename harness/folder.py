"""The output folder: its findings, and what each new sighting does to them."""

import datetime
import shutil
from pathlib import Path

import msgspec
from msgspec.structs import replace

from .bugs import Bug
from .errors import CannotRun
from .files import read_text, write_atomically
from .finding import Dossier, Finding


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def write_json(path: Path, value: object) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n")


class _Header(msgspec.Struct):
    format: int


def read_finding(path: Path) -> Finding:
    text = read_text(path)
    try:
        if (number := msgspec.json.decode(text, type=_Header).format) > 1:
            raise CannotRun(f"{path} has format {number}, which needs a newer gradsift")
        return msgspec.json.decode(text, type=Finding)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise CannotRun(f"{path} is not a finding: {error}") from error


def find_findings(path: Path) -> dict[Path, Finding]:
    """By their folders. `path` is a finding's folder or a file in it, a `findings` folder, or an output folder."""
    if not path.exists():
        raise CannotRun(f"{path} does not exist")
    if path.is_file():
        files = [path if path.suffix == ".json" else path.with_name("finding.json")]
    else:
        files = [file for place in ("", "*/", "findings/*/") for file in sorted(path.glob(f"{place}finding.json"))]
        if not files and not (path / "summary.json").exists():
            raise CannotRun(f"{path} holds no finding.json")
    return {file.parent: read_finding(file) for file in files}


def one_finding(path: Path) -> tuple[Path, Finding]:
    found = find_findings(path)
    if len(found) != 1:
        raise CannotRun(f"{path} holds {len(found)} findings; name the folder of one")
    return next(iter(found.items()))


def store(folder: Path, dossier: Dossier) -> None:
    for old in ("graphs", "preloads"):
        shutil.rmtree(folder / old, ignore_errors=True)
    for name, content in dossier.files.items():
        write_atomically(folder / name, content)
    # Last, so that a finding is never without its repro.
    write_json(folder / "finding.json", dossier.finding)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        stored = {file.parent: read_finding(file) for file in sorted(path.glob("findings/*/finding.json"))}
        self.findings = {finding.signature: finding for finding in stored.values()}
        self._places = {finding.signature: place for place, finding in stored.items()}
        # Signatures of the `new` findings first seen, or regressed, since this was opened.
        self.fresh: list[str] = []

    def place(self, finding: Finding) -> Path:
        return self._places.setdefault(finding.signature, self.path / "findings" / finding.id)

    def add(self, dossier: Dossier) -> bool:
        """False if this adds nothing to a stored finding."""
        finding, old = dossier.finding, self.findings.get(dossier.finding.signature)
        if old:
            settled = old.status == finding.status or old.signature in self.fresh
            if settled and old.state != "fixed":
                return False
            state = "regressed" if old.state == "fixed" else old.state
            finding = replace(finding, id=old.id, first_seen=old.first_seen, hits=old.hits, state=state)
        while not old and any(other.id == finding.id for other in self.findings.values()):
            # Shrinking changed the signature of the finding that has this id.
            finding = replace(finding, id=f"{int(finding.id, 16) + 1:010x}")
        if finding.status == "new":
            self.fresh.append(finding.signature)
        self.findings[finding.signature] = finding
        store(self.place(finding), Dossier(finding, dossier.files))
        return True

    def hit(self, bug: Bug) -> None:
        finding = self.findings[bug.signature]
        patterns = finding.bug.also_seen_as(bug.patterns).patterns
        self.update(replace(finding, hits=finding.hits + 1, last_seen=now(), patterns=patterns))

    def update(self, finding: Finding) -> None:
        self.findings[finding.signature] = finding
        write_json(self.place(finding) / "finding.json", finding)
