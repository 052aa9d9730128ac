"""The samples in the tables of one PyTorch. They are read once for each build, by its own Python, and kept on disk."""

import contextlib
import functools
import hashlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Literal

import filelock
import msgspec

from ..ir.program import DType
from ..ir.steps import Shape

_HARVEST = Path(__file__).with_name("harvest.py")
_FIND_TORCH = "import importlib.util; print(importlib.util.find_spec('torch').origin)"
_TABLES = ("version.py", "testing/_internal/common_m*.py", "testing/_internal/opinfo/**/*.py")
_TABLES += ("_inductor/fx_passes/fuse_attention.py",)
_BUILDS_KEPT = 4


class TablesUnreadable(Exception):
    pass


class SampleTensor(msgspec.Struct, frozen=True):
    shape: Shape
    dtype: str
    requires_grad: bool
    # The real parts, and if it is complex the imaginary ones.
    values: list[tuple[float, ...]]


class Sample(msgspec.Struct, frozen=True):
    # Expressions, whose operands are the tensors. They may also name the program's `dtype` and `device`.
    call: Any
    tensors: list[SampleTensor]
    # The method that does the same to its first operand.
    in_place: str | None = None
    # The table differentiates only a part or a function of its result.
    partly_defined: bool = False
    module: Any = None
    training: bool = True


class Entry(msgspec.Struct, frozen=True):
    """One OpInfo with one kind of tensor, one ModuleInfo, or one of Inductor's attention patterns."""

    name: str
    kind: Literal["real", "complex", "integer", "boolean", "module", "attention"]
    differentiable: bool
    # Of the programs that it can be in.
    dtypes: list[DType]
    # Most runs need few of them.
    stored_samples: msgspec.Raw = msgspec.field(name="samples")
    # Why samples were left out.
    reasons: list[str]
    # Its operands need a structure, such as symmetry.
    structured: bool = False
    skips_gradcheck: bool = False
    # Whether eager has a CUDA kernel for this kind of tensor.
    on_cuda: bool = True

    @property
    def key(self) -> str:
        return f"{self.name} {self.kind}"

    @property
    def samples(self) -> list[Sample]:
        return msgspec.json.decode(self.stored_samples, type=list[Sample])

    @property
    def has_samples(self) -> bool:
        return len(self.stored_samples) > len("[]")


class _File(msgspec.Struct):
    format: Literal[1]
    entries: list[Entry]


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("GRADSIFT_CACHE_DIR") or Path(caches, "gradsift"))


@functools.cache
def catalog(python: str = "") -> dict[str, Entry]:
    """By their keys. Raises TablesUnreadable."""
    stored = _stored(python or sys.executable)
    return {entry.key: entry for entry in stored.entries}


def _stored(python: str) -> _File:
    path = cache_folder() / "tables" / f"{build_digest(python)}.json"
    with contextlib.ExitStack() as stack:
        # Whatever goes wrong with the cache costs only time.
        with contextlib.suppress(OSError, msgspec.MsgspecError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(path.parent / "lock"))
            return msgspec.json.decode(path.read_bytes(), type=_File)
        harvested = _output(python, str(_HARVEST))
        with contextlib.suppress(OSError):
            path.write_bytes(harvested)
            for old in sorted(path.parent.glob("[0-9a-f]" * 32 + ".json"), key=os.path.getmtime)[:-_BUILDS_KEPT]:
                old.unlink()
        return msgspec.json.decode(harvested, type=_File)


@functools.cache
def build_digest(python: str) -> str:
    """An edit to the compiler leaves it as it was, unless it is to the attention patterns."""
    torch = Path(os.fsdecode(_output(python, "-c", _FIND_TORCH)).strip()).parent
    files = [_HARVEST, *sorted(file for pattern in _TABLES for file in torch.glob(pattern))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:32]


def _output(python: str, *args: str) -> bytes:
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    done = subprocess.run([python, "-P", *args], capture_output=True, stdin=subprocess.DEVNULL, env=environment)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TablesUnreadable(f"{python} cannot read PyTorch's OpInfo tables: {said}; `--exclude opinfo` does without")
    return done.stdout
