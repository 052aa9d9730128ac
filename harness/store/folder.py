"""The output folder: its findings, and what each new sighting does to them."""

import datetime
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import filelock
import msgspec
from msgspec.structs import replace

from ...strategies.ir.steps import decode_step
from ..errors import CannotRun
from ..run import emulation
from ..run.failures import storable
from ..triage.bug import Bug, Status
from .files import read_text, write_atomically
from .finding import Finding, FindingFiles
from .summary import Summary

Stored = TypeVar("Stored", Finding, Summary)


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def write_json(path: Path, value: object) -> None:
    try:
        encoded = msgspec.json.encode(value)
    except UnicodeEncodeError:
        # An environment variable or a path that is not UTF-8.
        encoded = msgspec.json.encode(storable(msgspec.to_builtins(value)))
    write_atomically(path, msgspec.json.format(encoded, indent=2) + b"\n")


class _Header(msgspec.Struct):
    format: int


def _read(path: Path, sort: type[Stored]) -> Stored:
    text = read_text(path)
    try:
        if (number := msgspec.json.decode(text, type=_Header).format) > 1:
            raise CannotRun(f"{path} has format {number}, which needs a newer gradsift")
        return msgspec.json.decode(text, type=sort, dec_hook=decode_step)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise CannotRun(f"{path} is not a {sort.__name__.lower()}: {error}") from error


def read_finding(path: Path) -> Finding:
    return _read(path, Finding)


@contextmanager
def locked(path: Path, patience: float = 0) -> Iterator["Folder"]:
    """Opens a folder, or makes it, for this process alone to write."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path / ".lock").acquire(timeout=patience)
    except filelock.Timeout:
        raise CannotRun(f"another run is using {path}") from None
    except OSError as error:
        raise CannotRun(f"cannot write to {path}: {error.strerror}") from error
    with lock:
        yield Folder(path)


def require_results(path: Path) -> Path:
    if not (path / "summary.json").exists() and not (path / "findings").is_dir():
        raise CannotRun(f"{path} is not an output folder of gradsift: it has no summary.json and no findings")
    return path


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


def store(folder: Path, written: FindingFiles) -> None:
    in_use = {Path(preload).resolve() for preload in written.finding.preloads}
    # They belong to the repro that is replaced, and `inputs.pt` holds a user's own weights and data.
    patterns = "graphs/[0-9]*_*", "preloads/[0-9]*_*", emulation.FILE, "inputs.pt"
    for old in [file for pattern in patterns for file in folder.glob(pattern)]:
        if old.resolve() not in in_use:
            old.unlink()
    for name, content in written.files.items():
        write_atomically(folder / name, content)
    # Last, so that a finding is never without its repro.
    write_json(folder / "finding.json", written.finding)


def _is_found_otherwise(finding: Finding, old: Finding) -> bool:
    """With other preloads or on another device, one signature may be that of two bugs."""
    return old.status == finding.status == "new" and (old.preloads, old.device) != (finding.preloads, finding.device)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        stored = {file.parent: read_finding(file) for file in sorted(path.glob("findings/*/finding.json"))}
        self.findings = {finding.signature: finding for finding in stored.values()}
        self._places = {finding.signature: place for place, finding in stored.items()}
        runs = (_read(file, Summary) for file in path.glob("runs/*/summary.json"))
        self.runs = {summary.run: summary for summary in runs}
        self.latest = _read(path / "summary.json", Summary) if (path / "summary.json").exists() else None
        # Signatures of the `new` findings that have been added since this was opened.
        self._fresh: list[str] = []

    def having(self, *statuses: Status) -> list[Finding]:
        return [finding for finding in self.findings.values() if finding.status in statuses]

    def place(self, finding: Finding) -> Path:
        return self._places.setdefault(finding.signature, self.path / "findings" / finding.id)

    def free_id(self, wanted: str) -> str:
        """Shrinking may have changed the signature of a finding that has the one wanted."""
        taken = {finding.id for finding in self.findings.values()}
        return self.free_id(f"{int(wanted, 16) + 1:010x}") if wanted in taken else wanted

    def add(self, written: FindingFiles) -> bool:
        """False if this adds nothing to a stored finding."""
        finding, old = written.finding, self.findings.get(written.finding.signature)
        if old:
            if old.state != "fixed" and self._adds_nothing(finding, old):
                return False
            if _is_found_otherwise(finding, old):
                kept = self.path / "replaced" / f"{old.id}-{len(list(self.path.glob(f'replaced/{old.id}-*'))) + 1}"
                shutil.copytree(self.place(old), kept, dirs_exist_ok=True)
            state = "regressed" if old.state == "fixed" else old.state
            finding = replace(finding, id=old.id, first_seen=old.first_seen, hits=old.hits, state=state)
        elif draft := self.findings.pop(written.supersedes, None):
            finding = replace(finding, id=draft.id, first_seen=draft.first_seen)
            self._places[finding.signature] = self._places.pop(draft.signature)
        else:
            finding = replace(finding, id=self.free_id(finding.id))
        if finding.status == "new":
            self._fresh.append(finding.signature)
            finding = replace(finding, reported=False)
        self.findings[finding.signature] = finding
        store(self.place(finding), FindingFiles(finding, written.files))
        return True

    def _adds_nothing(self, finding: Finding, old: Finding) -> bool:
        # What one run has shown to be a bug is not excused because another could not, or had a baseline with it.
        is_weaker = old.status == "new" and finding.status in ("flaky", "preexisting")
        is_same = old.status == finding.status and not _is_found_otherwise(finding, old)
        return is_weaker or is_same or old.signature in self._fresh

    def hit(self, bug: Bug) -> None:
        finding = self.findings[bug.signature]
        patterns = finding.bug.also_seen_as(bug.patterns).patterns
        self.update(replace(finding, hits=finding.hits + 1, last_seen=now(), patterns=patterns))

    def update(self, finding: Finding) -> None:
        self.findings[finding.signature] = finding
        write_json(self.place(finding) / "finding.json", finding)

    def mark_reported(self, ids: Collection[str]) -> None:
        """Once it is certain that a run fails for these."""
        for finding in self.having("new"):
            if finding.id in ids and not finding.reported:
                self.update(replace(finding, reported=True))

    def discard(self, pending: Iterable[str], keep_in: Path | None = None) -> None:
        """Removes the findings with these signatures that nothing has superseded."""
        for signature in pending:
            if self.findings.pop(signature, None):
                place = self._places.pop(signature)
                if keep_in:
                    shutil.copytree(place, keep_in / place.name, dirs_exist_ok=True)
                (place / "finding.json").unlink()
                shutil.rmtree(place)

    def run_place(self, summary: Summary) -> Path:
        return self.path / "runs" / summary.run

    def save(self, summary: Summary) -> None:
        self.runs[summary.run] = self.latest = summary
        write_json(self.run_place(summary) / "summary.json", summary)
        write_json(self.path / "summary.json", summary)
