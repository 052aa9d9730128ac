"""Remembers between runs which cures are active on a build, and which aten ops each op runs.

Whatever goes wrong with it costs only time.
"""

import contextlib
import functools
import hashlib
import os
import platform
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal

import msgspec

from ...strategies.tables.catalog import cache_folder
from ..errors import CannotRun
from ..triage.known import Entry
from .files import read_text, write_atomically

_OWN_SOURCE = [str(Path(__file__).parents[2] / name) for name in ("strategies", "oracles", "harness")]
_VARIABLES = ("TORCH", "TRITON", "PYTORCH", "CUDA", "CXX")
# Each edit of PyTorch makes another build.
_BUILDS_KEPT = 32


class _File(msgspec.Struct):
    format: Literal[1]
    # The digests of the entries.
    active: set[str]


class ActiveCures:
    """That a cure is not active is never stored: chance could make it seem so, and then fail every later run."""

    def __init__(self, set_up: object, folders: Iterable[str], loaded_at: float) -> None:
        """`folders` hold the code under test, which began to be imported at the Unix time `loaded_at`."""
        self._set_up, self._folders, self._loaded_at = set_up, [*folders, *_OWN_SOURCE], loaded_at

    def __contains__(self, entry: Entry) -> bool:
        return _digest(entry) in self._read()

    def add(self, entry: Entry) -> None:
        if self._path:
            with contextlib.suppress(CannotRun, OSError):
                _store(self._path, _File(1, {*self._read(), _digest(entry)}))

    def _read(self) -> set[str]:
        with contextlib.suppress(CannotRun, msgspec.MsgspecError, RecursionError):
            if self._path:
                return msgspec.json.decode(read_text(self._path), type=_File).active
        return set()

    @functools.cached_property
    def _path(self) -> Path | None:
        """None if a file has changed since the import, so that nothing says which text is running."""
        try:
            files = sorted(file for folder in self._folders for file in _code_in(folder))
        except OSError:
            return None
        if any(changed > self._loaded_at for *_, changed in files) or not cache_folder().is_absolute():
            return None
        variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
        return cache_folder() / "active-cures" / f"{_digest((self._set_up, platform.node(), variables, files))}.json"


def remembered(folder: str, key: object, make: Callable[[], dict[str, list[str]]]) -> dict[str, list[str]]:
    """A table that depends only on the key and on gradsift's own source."""
    files = sorted(file for source in _OWN_SOURCE for file in _code_in(source))
    path = cache_folder() / folder / f"{_digest((key, files))}.json"
    with contextlib.suppress(CannotRun, msgspec.MsgspecError, RecursionError):
        return msgspec.json.decode(read_text(path), type=dict[str, list[str]])
    table = make()
    if path.is_absolute():
        with contextlib.suppress(CannotRun, OSError):
            _store(path, table)
    return table


def _store(path: Path, value: object) -> None:
    write_atomically(path, msgspec.json.encode(value))
    for old in sorted(path.parent.glob("[0-9a-f]" * 32 + ".json"), key=os.path.getmtime)[:-_BUILDS_KEPT]:
        old.unlink()


def _code_in(folder: str) -> Iterator[tuple[str, int, float]]:
    """The path, the size and the time of the latest change, which unlike that of modification no copy preserves."""
    for parent, folders, names in os.walk(folder):
        folders[:] = set(folders) - {"__pycache__", "include"}
        for path in (os.path.join(parent, name) for name in names if name.endswith((".py", ".so", ".jinja"))):
            status = os.stat(path)
            yield path, status.st_size, status.st_ctime


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
