"""What every report says of a folder."""

from dataclasses import dataclass
from pathlib import Path

from ...errors import CannotRun
from ...store.files import read_text
from ...store.finding import Finding
from ...store.folder import Folder

# In the order of their urgency.
_HEADINGS = {
    "new": "New",
    "still_failing": "Still failing",
    "not_replayed": "Open, and not replayed in this run",
    "pending": "Not yet shrunk",
    "fixed": "Fixed",
    "flaky": "Flaky",
    "preexisting": "Also on the baseline",
    "unsettled": "Unsettled upstream",
    "known": "Known",
    "fixed_before": "Fixed before this run",
}


@dataclass(frozen=True)
class Entry:
    finding: Finding
    place: Path
    # The path of the repro within the folder.
    link: str

    @property
    def repro(self) -> str:
        try:
            return read_text(self.place / "repro.py")
        except CannotRun as error:
            return f"# {error}\n{self.finding.source}"


class Digest:
    def __init__(self, folder: Folder) -> None:
        self.summary = folder.latest
        self.runs = [summary for _, summary in sorted(folder.runs.items()) if not summary.merged]
        self.groups: dict[str, list[Entry]] = {group: [] for group in _HEADINGS}
        self.headings = _HEADINGS
        for finding in sorted(folder.findings.values(), key=lambda finding: (finding.first_seen, finding.id)):
            place = folder.place(finding)
            link = (place / "repro.py").relative_to(folder.path).as_posix()
            self.groups[self._group(finding)].append(Entry(finding, place, link))

    @property
    def headline(self) -> str:
        """What follows the count of new findings. None that is open is left out."""
        counts = {"still failing": "still_failing", "fixed": "fixed"}
        rare = {"open and not replayed": "not_replayed", "not yet shrunk": "pending"}
        counts |= {words: group for words, group in rare.items() if self.groups[group]}
        return ", ".join(f"{len(self.groups[group])} {words}" for words, group in counts.items())

    def _group(self, finding: Finding) -> str:
        # First, so that no report counts fewer than the summary.
        if self.summary and finding.id in self.summary.new:
            return "new"
        if finding.state == "fixed":
            return "fixed" if self.summary and finding.id in self.summary.fixed else "fixed_before"
        if finding.status != "new":
            return finding.status
        # pytest stores findings, and no summary.
        if self.summary is None:
            return "new"
        return "still_failing" if finding.id in self.summary.still_failing else "not_replayed"
