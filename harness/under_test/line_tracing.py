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

from .compiler_parts import code_of_decompositions, decomposes_for_shapes, hide_from_dynamo, is_setting_up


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


class _Tracer:
    def __init__(self, watched: dict[str, list[int]], ran: list[tuple[str, int]]) -> None:
        self.waiting, self._ran = {path: set(lines) for path, lines in watched.items()}, ran
        self._decomposing = code_of_decompositions()
        # The lines that are waited for, by the name under which code knows its file.
        self._by_name: dict[str, set[int]] = {}
        # The lines of some code, by its id. Code that Dynamo has written may have no hash.
        self._lines: dict[int, tuple[types.CodeType, set[int | None]]] = {}
        # Raised where they occur, they would pass for errors of the program's.
        self.errors: list[Exception] = []

    def on_call(self, frame: types.FrameType, _: str, __: Any) -> Any:
        """Python calls this for every function, so it must do little."""
        code = frame.f_code
        try:
            if (waiting := self._by_name.get(code.co_filename)) is None:
                waiting = self._by_name[code.co_filename] = self.waiting.get(real_path(code.co_filename), set())
            if not waiting:
                return None
            if id(code) not in self._lines:
                self._lines[id(code)] = code, {line for *_, line in code.co_lines()}
            return None if waiting.isdisjoint(self._lines[id(code)][1]) else self.on_line
        except Exception as error:
            self.errors.append(error)

    def on_line(self, frame: types.FrameType, event: str, _: Any) -> Any:
        try:
            name, line = frame.f_code.co_filename, frame.f_lineno
            is_awaited = event == "line" and line in self._by_name[name]
            if is_awaited and not (is_setting_up(frame) or decomposes_for_shapes(frame, self._decomposing)):
                self._by_name[name].discard(line)
                self._ran.append((real_path(name), line))
            return self.on_line
        except Exception as error:
            self.errors.append(error)


@contextlib.contextmanager
def tracing(watched: dict[str, list[int]], ran: list[tuple[str, int]]) -> Iterator[None]:
    """`watched` has lines by the real path of their file. Adds to `ran` those that run for the program's sake."""
    tracer, before = _Tracer(watched, ran), (sys.gettrace(), threading.gettrace())
    hide_from_dynamo(tracer.on_call, tracer.on_line)
    _forget_results(tracer.waiting)
    threading.settrace(tracer.on_call)
    sys.settrace(tracer.on_call)
    try:
        yield
    finally:
        sys.settrace(before[0])
        threading.settrace(before[1])  # pyright: ignore[reportArgumentType]
    # Endless recursion is the compiler's own, whichever frame happens to be the last.
    for error in (each for each in tracer.errors if not isinstance(each, RecursionError)):
        raise error
