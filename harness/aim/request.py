"""What `--cover` and `--focus aten.NAME` ask for, as far as that can be read without the PyTorch under test."""

import os
import re
from collections.abc import Sequence

import msgspec

from ..errors import CannotRun
from ..run.failures import storable

CHANGED = "changed"
IN_TORCH = "torch/"
# As a graph, a schema or a finding's culprit spells it.
_OP = re.compile(r"(?:decomposition:|lowering:)?(?:torch\.ops\.)?(aten|prims)(?:\.|::)(.*)|lowerings:(.*)", re.DOTALL)


class Span(msgspec.Struct, frozen=True):
    # Absolute, or below the torch under test as in `torch/_inductor/lowering.py`.
    file: str
    # Its first and last line. None is the whole file.
    lines: tuple[int, int] | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.lines[0]}-{self.lines[1]}" if self.lines else self.file


class Request(msgspec.Struct, frozen=True):
    ops: tuple[str, ...] = ()
    spans: tuple[Span, ...] = ()
    changed: bool = False

    def __bool__(self) -> bool:
        return bool(self.ops or self.spans or self.changed)

    @property
    def cover(self) -> tuple[str, ...]:
        """The values of `--cover` that ask for the same in any working directory."""
        return (*map(str, self.spans), *([CHANGED] if self.changed else []))


def op_named(name: str) -> str | None:
    """Such as `aten.add` or `aten.add.Tensor`. None for the name of a construct or of one of gradsift's ops."""
    if not (parts := _OP.fullmatch(name)):
        return None
    op = f"{parts[1]}.{parts[2]}" if parts[1] else f"aten.{parts[3]}"
    if not re.fullmatch(r"\w+(\.\w+){1,2}", op, re.ASCII):
        raise CannotRun(f"--focus takes aten.NAME or aten.NAME.OVERLOAD, not {name!r}")
    return op


def _span(text: str) -> Span:
    file, lines = text, None
    if not os.path.isfile(text) and ":" in os.path.basename(text):
        file, _, numbers = text.rpartition(":")
        parts = re.fullmatch(r"([0-9]{1,7})(?:-([0-9]{1,7}))?", numbers)
        if not (parts and 1 <= int(parts[1]) <= int(parts[2] or parts[1])):
            raise CannotRun(f"--cover takes FILE or FILE:FIRST-LAST, with 1 <= FIRST <= LAST, not {text!r}")
        lines = int(parts[1]), int(parts[2] or parts[1])
    file = os.path.normpath(os.path.expanduser(file))
    # Even in a checkout of PyTorch, whose files may have been copied to where they run.
    if not file.startswith(IN_TORCH):
        file = os.path.abspath(file) if os.path.exists(file) or os.path.isabs(file) else IN_TORCH + file
    if storable(file) != file:
        raise CannotRun(f"the path of {text} is not UTF-8, so a summary could not name it")
    return Span(file, lines)


def make_request(focus: Sequence[str], cover: Sequence[str], has_baseline: bool) -> Request:
    if CHANGED in cover and not has_baseline:
        raise CannotRun("--cover changed needs --baseline, the interpreter whose torch does not have the change")
    ops = dict.fromkeys(filter(None, map(op_named, focus)))
    return Request(tuple(ops), tuple(dict.fromkeys(_span(text) for text in cover if text != CHANGED)), CHANGED in cover)
