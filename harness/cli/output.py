"""Output that cannot be written. On a closed pipe click and rich exit 1, the code of a finding, and Python 120."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from ..errors import CannotRun


class _Guarded:
    """A stream that raises CannotRun at its first failure, and then drops what it is given."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        # click tries a stream out with empty writes, and ignores their errors.
        if text == "":
            return 0
        try:
            written = self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            # Python flushes the stream once more when it exits.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            raise CannotRun(f"cannot write its output: {error.strerror}") from error
        return written


@contextlib.contextmanager
def guarded_output() -> Iterator[None]:
    streams = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = (stream and _Guarded(stream) for stream in streams)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = streams
