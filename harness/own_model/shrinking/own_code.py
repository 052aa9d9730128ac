"""A script that holds the user's own definitions, for a bug that is in no graph: one of Dynamo's tracing, say."""

import ast
import inspect
import io
import linecache
import pickle
import pkgutil
import sys
import textwrap
import types
from typing import Any

import torch

from ..probing import Shown
from ..reach import is_users, names_in
from ..snapshot import MODEL
from .executing import SEED
from .graph import NoLiteral, literal
from .repro import DATA, DATA_PATH, Parts, files_of

_MOST_DEFINITIONS = 20
_NEVER_CALLED = ("__init__", "__repr__", "extra_repr", "reset_parameters")


class _Definitions:
    """Source for each function and class of the user's that is pickled, and for all that they name."""

    def __init__(self, copies_libraries: bool) -> None:
        self._copies_libraries = copies_libraries
        self.imports: list[str] = []
        self.sources: list[list[str]] = []
        # The globals and closure variables that are pickled too.
        self.variables: dict[str, Any] = {}
        self.packages: set[str] = set()
        self._names: dict[int, str] = {}
        self._bound: set[str] = set()

    def definition(self, value: Any) -> Any:
        """The function or class to copy, if it is one."""
        value = _unwrapped(value)
        if not isinstance(value, type | types.FunctionType):
            return None
        return value if is_users(value) or (self._copies_libraries and _is_foreign(value.__module__)) else None

    def name_of(self, definition: Any) -> str:
        if id(definition) not in self._names:
            if self._copies_libraries and len(self._names) >= _MOST_DEFINITIONS:
                raise NoLiteral("it leads through too much of a library")
            is_lambda = definition.__name__ == "<lambda>"
            self._names[id(definition)] = name = f"function{len(self._names) + 1}" if is_lambda else definition.__name__
            source = f"{name} = {_lambda_source(definition)}" if is_lambda else _bare_source(definition)
            scope = _scope_of(definition)
            for used in dict.fromkeys(node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)):
                if used in scope and used != name:
                    self._bind(used, scope[used])
            self.sources.append(source.splitlines())
        return self._names[id(definition)]

    def _bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            return
        self._bound.add(name)
        if isinstance(value, types.ModuleType):
            self._note_package(value.__name__)
            self.imports.append(f"import {value.__name__}" + (f" as {name}" if name != value.__name__ else ""))
        elif definition := self.definition(value):
            if (defined_as := self.name_of(definition)) != name:
                self.sources.append([f"{name} = {defined_as}"])
        elif module := _module_with(value):
            self._note_package(module)
            alias = f" as {name}" if name != value.__name__ else ""
            self.imports.append(f"from {module} import {value.__name__}{alias}")
        else:
            try:
                self.sources.append([f"{name} = {literal(value if not isinstance(value, list | dict) else object())}"])
            except NoLiteral:
                self.variables[name] = value

    def _note_package(self, module: str) -> None:
        if _is_foreign(module):
            self.packages.add(module.partition(".")[0])

    def pickled(self, value: Any) -> bytes:
        definitions = self

        class Pickler(pickle.Pickler):
            def reducer_override(self, obj: Any) -> Any:
                if definition := definitions.definition(obj):
                    return pkgutil.resolve_name, (f"__main__:{definitions.name_of(definition)}",)
                if isinstance(obj, type | types.FunctionType):
                    definitions._note_package(obj.__module__)
                return NotImplemented

        file = io.BytesIO()
        torch.save(value, file, pickle_module=types.SimpleNamespace(Pickler=Pickler, __name__="pickle"))
        return file.getvalue()


def _is_foreign(module: str) -> bool:
    return module.partition(".")[0] not in ("torch", *sys.stdlib_module_names)


def _unwrapped(value: Any) -> Any:
    return inspect.unwrap(value) if isinstance(value, types.FunctionType) else value


def _module_with(value: Any) -> str | None:
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    found = isinstance(module, str) and isinstance(name, str) and getattr(sys.modules.get(module), name, None) is value
    return module if found else None


def _scope_of(definition: Any) -> dict[str, Any]:
    if isinstance(definition, types.FunctionType):
        cells = zip(definition.__code__.co_freevars, definition.__closure__ or (), strict=True)
        # Its decorators and defaults name globals too, and its own variables must not be taken for those.
        own = set(definition.__code__.co_varnames) - set(names_in(definition.__code__))
        outer = {name: value for name, value in definition.__globals__.items() if name not in own}
        return outer | {name: cell.cell_contents for name, cell in cells}
    methods = (_unwrapped(getattr(each, "__func__", each)) for each in vars(definition).values())
    scopes = [_scope_of(method) for method in methods if isinstance(method, types.FunctionType)]
    return {
        name: value for scope in scopes or [vars(sys.modules[definition.__module__])] for name, value in scope.items()
    }


def _bare_source(definition: Any) -> str:
    """Without `torch.compile`, docstrings and annotations, and what a module that is unpickled never calls."""
    node: Any = ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]
    if isinstance(definition, type) and issubclass(definition, torch.nn.Module):
        node.body = [each for each in node.body if getattr(each, "name", "") not in _NEVER_CALLED]
    for each in ast.walk(node):
        if isinstance(each, ast.arg):
            each.annotation = None
        if isinstance(each, ast.FunctionDef):
            each.returns = None
        if isinstance(each, ast.FunctionDef | ast.ClassDef):
            each.body = (each.body[1:] if ast.get_docstring(each) else each.body) or [ast.Pass()]
            each.decorator_list = [
                decorator
                for decorator in each.decorator_list
                if ast.unparse(getattr(decorator, "func", decorator)) not in ("torch.compile", "compile")
            ]
    return "\n".join(line for line in ast.unparse(node).splitlines() if line)


def _lambda_source(function: types.FunctionType) -> str:
    """Of the lambdas on its line, the innermost that spans all of its instructions."""
    code = function.__code__
    spans = [((row, column), (last, end)) for row, last, column, end in code.co_positions() if end]
    tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    lambdas = [node for node in ast.walk(tree) if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno]

    def spans_it(node: Any) -> bool:
        return all(
            (node.lineno, node.col_offset) <= a and b <= (node.end_lineno, node.end_col_offset) for a, b in spans
        )

    return ast.unparse([node for node in lambdas if spans_it(node)][-1])


def of_own_code(shown: Shown, title: str, copies_libraries: bool) -> tuple[dict[str, bytes], set[str]] | None:
    """With the packages that it needs besides torch."""
    call, definitions = shown.case.call, _Definitions(copies_libraries)
    cotangents = shown.case.judge.cotangents
    wanted = {*(shown.difference.place.tensors if shown.difference.place else ()), *cotangents}
    wanted |= {name for _, name in call.use.actions}
    with call.snapshot.restored(call.variant) as live:
        tensors = {name: live.tensors[name] for name in map(_viewed, wanted) if name in live.tensors}
        held = live.roots[MODEL], list(live.roots["args"]), live.roots["kwargs"], tensors, cotangents
        try:
            count, data = -1, b""
            while count != len(definitions.variables):
                count, data = len(definitions.variables), definitions.pickled((*held, dict(definitions.variables)))
        except Exception:
            # Source may be missing, and any object may refuse to be pickled.
            return None
        with_history = [name for name, tensor in live.tensors.items() if name.startswith("args[") and tensor.grad_fn]

    def spell(name: str, for_gradient: bool) -> str:
        is_held = _viewed(name) in tensors and (for_gradient or name not in with_history)
        return f"tensors[{_viewed(name)!r}]" if is_held else name

    set_up = [f"model, args, kwargs, tensors, cotangents, variables = torch.load({DATA_PATH}, weights_only=False)"]
    set_up += ["globals().update(variables)"] * bool(definitions.variables)
    set_up += [*(f"{name} = {name}.clone()" for name in with_history), SEED]
    spelled = {name: f"cotangents[{name!r}]" for name in cotangents}
    imports = [line for line in definitions.imports if line != "import torch"]
    parts = Parts(imports, definitions.sources, set_up, "*args, **kwargs", spelled, spell, {DATA: data}, "compiler")
    return files_of(parts, shown, title), definitions.packages


def _viewed(name: str) -> str:
    """A pickled view is a leaf of its own."""
    return name.removeprefix("base of ")
