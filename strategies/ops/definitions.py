"""Entries for ops that JAX has no call for. Each has a function, written from the op's documented definition.

Such a function takes the operands, and the options as keywords with PyTorch's defaults. It never runs where it
stands: its source goes into the JAX script, with that of the functions that it calls.
"""

import ast
import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..ir.steps import Option, Options
from .op import Draw, Op, Spelling, spell

Array = Any
Ints = Sequence[int]


def called(function: str, *leading: str, **converted: str) -> Spelling:
    """A call that starts with these format strings. Other operands follow, and other options as keywords."""
    fields = re.findall(r"{(\w+)}", " ".join([function, *leading]))
    operands = max((int(field) + 1 for field in fields if field.isdigit()), default=0)

    def spelling(*args: str, **options: Option) -> str:
        keywords = [f"{key}={converted.get(key, f'{{{key}}}')}" for key in options if key not in fields]
        return spell(f"{function}({', '.join([*leading, *args[operands:], *keywords])})", args, options)

    return spelling


def defined(
    name: str,
    torch: Spelling,
    meaning: Callable[..., Any],
    draw: Callable[[Draw], Options | None] = lambda _: None,
    given: Mapping[str, Option] = {},
    **more: Any,
) -> Op:
    """A string for `torch` names a function."""

    def jax(*args: str, **options: Option) -> str:
        return spell(called(meaning.__name__), args, {**given, **options})

    torch = called(torch) if isinstance(torch, str) else torch
    return Op(name, torch, jax, draw, meaning=meaning, given=given, **more)


def some(d: Draw, **unusual: Sequence[Option]) -> Options:
    """About half of these options. None of the values is a default, so that an option is there only if it matters."""
    return {key: d.one_of(values) for key, values in unusual.items() if values and d.flag()}


def each(d: Draw, count: int, values: Sequence[Any]) -> tuple[Any, ...]:
    """A value for each of several dimensions; in half of the draws, the same."""
    first, same = d.one_of(values), d.flag()
    return (first, *(first if same else d.one_of(values) for _ in range(count - 1)))


@functools.cache
def sources(meaning: Callable[..., Any]) -> tuple[str, ...]:
    tree = ast.parse(inspect.getsource(meaning))
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    names = [node.func.id for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
    helpers = [meaning.__globals__.get(name) for name in names if name != meaning.__name__]
    needed = [source for helper in filter(inspect.isfunction, helpers) for source in sources(helper)]
    return tuple(dict.fromkeys([*needed, ast.unparse(tree)]))
