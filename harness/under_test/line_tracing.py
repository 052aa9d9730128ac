"""Notes which of some lines run. Only the functions that hold them are stepped through."""

import contextlib
import dis
import functools
import itertools
import os
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from .compiler_parts import decomposes_for_shapes, hide_from_dynamo, is_setting_up


@functools.cache
def real_path(name: str) -> str:
    return os.path.realpath(name)


Memoized = type(real_path)


def _returns_something(code: types.CodeType) -> bool:
    for before, each in itertools.pairwise(dis.get_instructions(code)):
        is_none = before.opname == "LOAD_CONST" and before.argval is None
        if (each.opname == "RETURN_VALUE" and not is_none) or (
            each.opname == "RETURN_CONST" and each.argval is not None
        ):
            return True
    return False


def _holds(code: types.CodeType, lines: dict[str, set[int]]) -> bool:
    wanted = lines.get(real_path(code.co_filename))
    return wanted is not None and any(line in wanted for *_, line in code.co_lines())


def _forget_results(lines: dict[str, set[int]]) -> None:
    """A remembered result would hide the lines that made it. A function with none sets something up, just once."""
    modules = [vars(each) for each in list(sys.modules.values()) if type(each) is types.ModuleType]
    for names in (names for names in modules if real_path(str(names.get("__file__"))) in lines):
        members = [value for each in names.values() if isinstance(each, type) for value in vars(each).values()]
        for value in (*names.values(), *members):
            value = value.__func__ if type(value) in (staticmethod, classmethod) else value
            code = getattr(value.__wrapped__, "__code__", None) if type(value) is Memoized else None
            if code and _holds(code, lines) and _returns_something(code):
                value.cache_clear()


@contextlib.contextmanager
def tracing(watched: dict[str, list[int]], ran: list[tuple[str, int]]) -> Iterator[None]:
    """`watched` has lines by the real path of their file. Adds to `ran` those that run for the program's sake."""
    waiting = {path: set(lines) for path, lines in watched.items()}
    # By the name under which code knows its file. Python calls `on_call` for every function, so it must do little.
    files: dict[str, bool] = {}
    holds = functools.cache(lambda code, _: _holds(code, waiting))

    def on_call(frame: types.FrameType, *_: Any) -> Any:
        name = frame.f_code.co_filename
        if name not in files:
            files[name] = real_path(name) in waiting
        return on_line if files[name] and holds(frame.f_code, name) else None

    def on_line(frame: types.FrameType, event: str, _: Any) -> Any:
        path = real_path(frame.f_code.co_filename)
        is_awaited = event == "line" and frame.f_lineno in waiting[path]
        if is_awaited and not (is_setting_up(frame) or decomposes_for_shapes(frame)):
            waiting[path].discard(frame.f_lineno)
            ran.append((path, frame.f_lineno))
        return on_line

    hide_from_dynamo(on_call, on_line)
    _forget_results(waiting)
    before = sys.gettrace(), threading.gettrace()
    threading.settrace(on_call)
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before[0])
        threading.settrace(before[1])  # pyright: ignore[reportArgumentType]
