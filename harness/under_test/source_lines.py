"""Says which lines of a file can run once it has been imported, and in which function each stands."""

import dis
import inspect
import itertools
import types
from collections.abc import Iterator

from .messages import Function

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


def nested(code: types.CodeType) -> Iterator[types.CodeType]:
    """The code itself, and all that is defined in it."""
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from nested(inner)


def _own_lines(code: types.CodeType) -> set[int]:
    """Without the prologue, which is credited to the `def` line and gives a tracer no event."""
    prologue = itertools.takewhile(lambda each: each.opname != "RESUME", dis.get_instructions(code))
    resumes = "RESUME" in dis.opmap
    start = max((each.offset for each in prologue), default=-2) + 4 if resumes else 0
    lines = {line for _, end, line in code.co_lines() if line and end > start}
    # The clean-up of a generator is credited to it too.
    is_def = not code.co_name.startswith("<") and len(lines) > 1
    return lines - {code.co_firstlineno} if is_def else lines


def _outermost(code: types.CodeType, prefix: str, at_import: set[int]) -> Iterator[Function]:
    at_import |= _own_lines(code)
    for inner in (each for each in code.co_consts if isinstance(each, types.CodeType)):
        name = prefix + inner.co_name
        if inner.co_flags & inspect.CO_OPTIMIZED and inner.co_name not in _COMPREHENSIONS:
            lines = sorted({line for each in nested(inner) for line in _own_lines(each)})
            # A body may be only a docstring.
            yield Function(name=name, first=inner.co_firstlineno, lines=lines or [inner.co_firstlineno])
        else:
            yield from _outermost(inner, f"{name}.", at_import)


def functions_in(source: bytes, path: str) -> tuple[list[Function], list[int]]:
    """The outermost functions and methods, and the lines that only an import runs. Raises SyntaxError or ValueError."""
    at_import: set[int] = set()
    functions = list(_outermost(compile(source, path, "exec", dont_inherit=True), "", at_import))
    return functions, sorted(at_import.difference(*(function["lines"] for function in functions)))
