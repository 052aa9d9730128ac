"""Applies cures for the length of one job. A cure is Python source that calls `edit`, `wrap` and `patch`."""

from __future__ import annotations
import __future__

import contextlib
import functools
import inspect
import linecache
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

# The text to find, and what takes its place.
Edit = tuple[str, str]


class Changes:
    """What a cure asks for. Nothing is changed until `applying`."""

    def __init__(self) -> None:
        self.edits: list[tuple[types.FunctionType, Edit]] = []
        # The owner and the name of a value, and what makes the new value of the present one.
        self.replacements: list[tuple[Any, Any, Callable[[Any], Any]]] = []

    def edit(self, function: Any, old: str, new: str) -> None:
        """Replaces a piece of a function's source, which must occur once."""
        function = function.fget if isinstance(function, property) else function
        function = inspect.unwrap(getattr(function, "__func__", function))
        _edited(function.__code__, ((old, new),))
        self.edits.append((function, (old, new)))

    def patch(self, owner: Any, name: Any, value: Any) -> None:
        """Sets an attribute, or an item of a dict."""
        self.replacements.append((owner, name, lambda _: value))

    def wrap(self, owner: Any, name: Any) -> Callable[[Callable[..., Any]], None]:
        """The decorated function runs in place of that one, and is handed it before its arguments."""
        _present(owner, name)

        def decorate(wrapper: Callable[..., Any]) -> None:
            self.replacements.append((owner, name, functools.partial(_wrapped, wrapper)))

        return decorate


def _present(owner: Any, name: Any) -> Any:
    if isinstance(owner, dict):
        return owner[name]
    return inspect.getattr_static(owner, name) if isinstance(owner, type) else getattr(owner, name)


def _wrapped(wrapper: Callable[..., Any], original: Any) -> Any:
    if isinstance(original, (staticmethod, classmethod)):
        return type(original)(_wrapped(wrapper, original.__func__))
    return functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))


@functools.cache
def _edited(code: types.CodeType, edits: tuple[Edit, ...]) -> types.CodeType:
    source = inspect.getsource(code)
    for old, new in edits:
        if source.count(old) != 1:
            raise LookupError(f"{code.co_name} has {old!r} {source.count(old)} times")
        source = source.replace(old, new)
    if source[0].isspace():
        # A method or a closure needs a function around it that has its free variables.
        source = f"def enclosing({', '.join(code.co_freevars)}):\n{source}"
    padding = "\n" * (code.co_firstlineno - 1 - source.startswith("def enclosing("))
    flags = __future__.annotations.compiler_flag
    edited = compile(padding + source, code.co_filename, "exec", flags, dont_inherit=True)
    while edited.co_name != code.co_name:
        # Lambdas among the decorators and the defaults come first.
        edited = [constant for constant in edited.co_consts if isinstance(constant, types.CodeType)][-1]
    if edited.co_freevars != code.co_freevars:
        raise LookupError(f"the edit changes the free variables of {code.co_name}; edit the function around it")
    return edited


@functools.cache
def _changes(name: str, source: str) -> Changes | str:
    """Or why the cure does not fit this torch."""
    changes, filename = Changes(), f"<cure {name}>"
    # Dynamo may trace a cure's function, and then imports its module and reads its lines.
    module = types.ModuleType(f"gradsift_cure{len(sys.modules)}")
    sys.modules[module.__name__] = module
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    vars(module).update(edit=changes.edit, wrap=changes.wrap, patch=changes.patch)
    try:
        exec(compile(source, filename, "exec", dont_inherit=True), vars(module))
        # A setting that this torch lacks is refused only when it is set.
        with contextlib.ExitStack() as trial:
            for replacement in changes.replacements:
                _replace(trial, *replacement)
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}"
    return changes


def _replace(stack: contextlib.ExitStack, owner: Any, name: Any, make: Callable[[Any], Any]) -> None:
    exists = name in owner if isinstance(owner, dict) else hasattr(owner, name)
    value = make(_present(owner, name) if exists else None)
    if isinstance(owner, dict):
        stack.callback(functools.partial(owner.__setitem__, name, owner[name]) if exists else lambda: owner.pop(name))
        owner[name] = value
    else:
        stack.enter_context(mock.patch.object(owner, name, value, create=not exists))


@contextlib.contextmanager
def applying(cures: dict[str, str]) -> Iterator[dict[str, str]]:
    """`cures` has their sources by name. Yields, by name, why those that were left out do not fit."""
    misfits: dict[str, str] = {}
    edits: dict[types.FunctionType, tuple[Edit, ...]] = {}
    fitting: list[Changes] = []
    for name, source in cures.items():
        if isinstance(changes := _changes(name, source), str):
            misfits[name] = changes
            continue
        together = dict(edits)
        try:
            for function, edit in changes.edits:
                together[function] = (*together.get(function, ()), edit)
                _edited(function.__code__, together[function])
        except (LookupError, SyntaxError) as error:
            misfits[name] = f"it clashes with another cure: {error}"
            continue
        edits = together
        fitting.append(changes)
    with contextlib.ExitStack() as stack:
        for function, its_edits in edits.items():
            stack.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = _edited(function.__code__, its_edits)
        for changes in fitting:
            for replacement in changes.replacements:
                _replace(stack, *replacement)
        yield misfits
