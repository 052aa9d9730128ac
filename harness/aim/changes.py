"""Finds the lines of Python that differ between two copies of a package. Comments and docstrings do not count."""

import difflib
import io
import os
import re
import tokenize
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

_LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENCODING, tokenize.ENDMARKER)
_DEFINING = ("def", "async", "class", "@")


class _Line(NamedTuple):
    # Of the statement that it is part of.
    depth: int
    tokens: tuple[str, ...]


def _code_lines(source: bytes) -> dict[int, _Line]:
    """By number."""
    depths: dict[int, int] = {}
    tokens: dict[int, list[str]] = defaultdict(list)
    statement: list[tokenize.TokenInfo] = []
    try:
        for token in tokenize.tokenize(io.BytesIO(source).readline):
            if token.type == tokenize.NEWLINE:
                is_docstring = all(each.type == tokenize.STRING for each in statement)
                for each in [] if is_docstring else statement:
                    tokens[each.start[0]].append(each.string)
                    depths[each.start[0]] = statement[0].start[1]
                statement = []
            elif token.type not in _LAYOUT:
                statement.append(token)
    except (tokenize.TokenError, SyntaxError, UnicodeDecodeError):
        # A package may ship templates, or files for another release of Python.
        return {number: _Line(0, (str(line),)) for number, line in enumerate(source.splitlines(), 1)}
    return {number: _Line(depths[number], tuple(words)) for number, words in tokens.items()}


def changed_lines(before: bytes, after: bytes) -> list[int]:
    """Of `after`. Where statements were only deleted from a function, a neighbour in their block stands for them."""
    old, numbered = list(_code_lines(before).values()), _code_lines(after)
    numbers, new = list(numbered), list(numbered.values())
    changed: set[int] = set()
    for kind, old_start, _, start, end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind in ("replace", "insert"):
            changed.update(numbers[start:end])
        elif kind == "delete" and (gone := old[old_start]).depth and gone.tokens[0] not in _DEFINING:
            neighbours = [at for at in (start, start - 1) if 0 <= at < len(new)]
            changed.update(numbers[at] for at in sorted(neighbours, key=lambda at: abs(new[at].depth - gone.depth))[:1])
    return sorted(changed)


def line_for(number: int, text: str, runnable: Sequence[int]) -> int:
    """The line of a function that stands for a changed one, which may have no code of its own.

    A signature or an `else:` governs what follows. A closing bracket does not, and what follows may be another branch.
    """
    opens = number < runnable[0] or re.search(r"(^\s*(else|try|finally):|[([{])\s*(#.*)?$", text)
    return min(line for line in runnable if line >= number) if opens else max(x for x in runnable if x <= number)


def changes(baseline: Path, tested: Path) -> Iterator[tuple[str, list[int]]]:
    """The lines, after the path of their file below `tested`."""
    # A build in place may link its folders to the sources.
    paths = (Path(folder, name) for folder, _, names in os.walk(tested, followlinks=True) for name in names)
    for path in sorted(path for path in paths if path.suffix == ".py" and path.is_file()):
        name = path.relative_to(tested)
        before, after = (baseline / name).read_bytes() if (baseline / name).is_file() else b"", path.read_bytes()
        if before != after and (lines := changed_lines(before, after)):
            yield name.as_posix(), lines
