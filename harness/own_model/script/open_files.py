"""The files that the script is writing, which neither a stop nor the check may leave cut short."""

import contextlib
import gc
import io
import time

import psutil

# A file that stays open for longer is a log.
_LONGEST_WRITE_SECONDS = 300


def _open_to_write() -> set[str]:
    """One that is appended to loses nothing that it had."""
    return {file.path for file in psutil.Process().open_files() if file.mode in ("w", "r+")}


class Writes:
    def __init__(self) -> None:
        self.note_lasting()

    def note_lasting(self) -> None:
        """What is open across a compiled call is a log too."""
        self._lasting = _open_to_write()
        self._since: dict[str, float] = {}

    @property
    def are_under_way(self) -> bool:
        now = time.monotonic()
        self._since = {path: self._since.get(path, now) for path in _open_to_write() - self._lasting}
        return any(now - since < _LONGEST_WRITE_SECONDS for since in self._since.values())


def flush_all() -> None:
    """Python flushes a file as it frees it, and the check keeps the script's objects alive to the end."""
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                each.flush()
