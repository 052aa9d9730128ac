"""Reading and writing, with errors that name the file."""

import contextlib
from pathlib import Path

from ..errors import CannotRun

MAX_BYTES = 8 * 2**20


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CannotRun(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise CannotRun(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise CannotRun(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, whatever interrupts the writer."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.draft")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(target)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise CannotRun(f"cannot write {path}: {error.strerror}") from error
