"""Walks all that a call can reach: arguments, attributes, closures and the globals that the user's code names."""

import collections
import dis
import functools
import inspect
import itertools
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import CannotTell
from . import internals
from .copying import is_plain
from .holders import MISSING, Attributes, Elements, Globals, Holder, Items, Values, hidden_state

MAX_OBJECTS = 1_000_000
_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size)
_PACKAGE = Path(__file__).parents[2]
OWN_FOLDERS = tuple(f"{_PACKAGE / name}/" for name in ("harness", "oracles", "strategies"))
TORCH_FOLDER = f"{Path(torch.__file__).parent}/"
# Their objects belong to other threads, to the outside world or to the compiler, and hold no state of a model.
_CLOSED_PACKAGES = tuple(
    f"{name}."
    for name in (
        *("logging", "threading", "queue", "weakref", "multiprocessing", "concurrent", "asyncio", "socket", "io"),
        *("enum", "typing", "pathlib", "tempfile", "_pytest", "tqdm", "rich", "wandb", "gradsift.harness"),
        *("torch._dynamo", "torch._inductor", "torch._ops", "torch._library", "torch.fx", "torch.utils.data"),
    )
)
_COPIABLE_ITERATORS = (itertools.count, type(iter(range(0))), type(iter([])), type(iter(())))
_MODULE_DICTS = ("_parameters", "_buffers", "_modules")


@functools.cache
def is_library(path: str) -> bool:
    installed = {"site-packages", "dist-packages"} & set(Path(path).parts)
    return bool(installed) or path.startswith((sysconfig.get_path("stdlib"), TORCH_FOLDER, *OWN_FOLDERS, "<frozen"))


def is_users(value: Any) -> bool:
    """Whether a function, a class or a Python module is the user's own code."""
    if isinstance(value, types.FunctionType):
        return not is_library(value.__code__.co_filename)
    module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
    if module is None or module.__name__ == "__main__":
        return True
    # A package with no `__init__.py` has only its folders.
    path = vars(module).get("__file__") or next(iter(vars(module).get("__path__") or ()), None)
    return isinstance(path, str) and not is_library(path)


@functools.cache
def names_in(code: types.CodeType, attributes: bool = False) -> tuple[str, ...]:
    """The globals that it uses, or else the attributes."""
    kinds = ("_ATTR", "_METHOD") if attributes else ("_GLOBAL", "_NAME")
    own = (each.argval for each in dis.get_instructions(code) if each.opname.endswith(kinds))
    nested = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return tuple(dict.fromkeys([*own, *(name for each in nested for name in names_in(each, attributes))]))


def _attribute(owner: str, name: str) -> str:
    return f"{owner}.{name}" if owner else name


class Reach:
    """Everything is named by its shortest path, such as `layers.1.weight` or `cache.keys`."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.holders: list[Holder] = []
        self.tensors: dict[str, torch.Tensor] = {}
        # The other paths to those.
        self.second_names: set[str] = set()
        self.modules: dict[str, torch.nn.Module] = {}
        self.iterators: list[Iterator[Any]] = []
        # Those that are variables of the user's code, to which a side effect may append.
        self.lists: dict[str, list[Any]] = {}
        # With the object, so that no other takes its id.
        self._named: dict[int, tuple[str, Any]] = {}
        self._queue: collections.deque[tuple[str, Any]] = collections.deque()
        self._add_all(roots.items())
        self._add_all(("", function) for function in internals.functions_of_custom_ops() if is_users(function))
        while self._queue:
            self._visit(*self._queue.popleft())

    def _add_all(self, named: Iterable[tuple[str, Any]]) -> None:
        for name, value in named:
            if isinstance(value, torch.Tensor) and id(value) in self._named:
                self.second_names.add(name)
            if type(value) in _PLAIN or value is MISSING or id(value) in self._named:
                continue
            if len(self._named) >= MAX_OBJECTS:
                raise CannotTell(f"it can reach over {MAX_OBJECTS:,} Python objects, such as {name}")
            if isinstance(value, torch.Tensor) and not value.is_meta:
                # Two closures may give one name to different things.
                name = next(each for each in _numbered(name or "tensor") if each not in self.tensors)
                self.tensors[name] = value
            self._named[id(value)] = name, value
            if isinstance(value, torch.nn.Module):
                # At once, so that a weight is named by its module, and not by an optimizer.
                self._visit_module(name, value)
            else:
                self._queue.append((name, value))

    def _visit_module(self, name: str, module: torch.nn.Module) -> None:
        self.modules[next(each for each in _numbered(name) if each not in self.modules)] = module
        for kind in _MODULE_DICTS:
            held = getattr(module, kind)
            if isinstance(module, torch.jit.ScriptModule) and kind != "_modules":
                self.holders.append(Values(held))
            self._add_all((_attribute(name, key), value) for key, value in held.items())
        self._queue.append((name, module))

    def _visit(self, name: str, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            self._add_all(("", hook) for hooks in internals.hooks_of(value) for hook in hooks)
            # A subclass copies its own.
            self._add_all((_attribute(name, key), each) for key, each in vars(value).items() if is_plain(value))
        elif type(value) in _COPIABLE_ITERATORS:
            self.iterators.append(value)
        elif state := hidden_state(value):
            self.holders.append(state)
        elif isinstance(value, types.FunctionType):
            self._visit_function(name, value)
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            owner = value.__self__
            self._add_all([(name or ("" if isinstance(owner, torch.nn.Module) else "self"), owner)])
            self._add_all([(name, getattr(value, "__func__", None))])
        elif isinstance(value, type):
            self._visit_class(value)
        elif isinstance(value, functools.partial):
            held = ("func", "args", "keywords")
            self._add_all((_attribute(name or "partial", each), getattr(value, each)) for each in held)
        elif not _is_closed(value):
            self._visit_container(name, value)
            self._visit_attributes(name, value)

    def _visit_container(self, name: str, value: Any) -> None:
        if isinstance(value, dict):
            self.holders.append(holder := Items(value))
            contents = holder.read()
            self._add_all((f"a key of {name}", key) for key in contents[::2])
            pairs = zip(contents[::2], contents[1::2], strict=True)
            self._add_all((f"{name}[{self._key(key)}]", item) for key, item in pairs if type(item) not in _PLAIN)
        elif isinstance(value, list | tuple | set | collections.deque):
            self.holders += [] if isinstance(value, tuple) else [Elements(value)]
            self._add_all((f"{name}[{i}]", item) for i, item in enumerate(tuple(value)) if type(item) not in _PLAIN)

    def _key(self, key: Any) -> str:
        if type(key) is int and key in self._named:
            return f"id({self._named[key][0]})"
        return self._named[id(key)][0] if id(key) in self._named and not isinstance(key, tuple) else repr(key)

    def _visit_attributes(self, name: str, value: Any) -> None:
        # An object that serves any attribute must not be asked.
        if type(value).__dictoffset__ and isinstance(attributes := object.__getattribute__(value, "__dict__"), dict):
            self.holders.append(Items(attributes))
            self._add_all((_attribute(name, str(key)), each) for key, each in list(attributes.items()))
        if slots := _slots(type(value)):
            self.holders.append(holder := Attributes(value, slots))
            self._add_all(zip((_attribute(name, slot) for slot in slots), holder.read(), strict=True))
        self._add_all([("", type(value))])

    def _visit_class(self, cls: type) -> None:
        if not is_users(cls):
            return
        data = []
        for key, member in vars(cls).items():
            if isinstance(member, staticmethod | classmethod | property):
                self._add_all([("", member.fget if isinstance(member, property) else member.__func__)])
            elif isinstance(member, types.FunctionType):
                self._add_all([("", member)])
            elif not key.startswith("__") and not hasattr(type(member), "__get__"):
                data.append(key)
        self.holders.append(holder := Attributes(cls, data))
        self._add_all(zip((f"{cls.__name__}.{key}" for key in data), holder.read(), strict=True))
        self._add_all(("", base) for base in cls.__bases__)

    def _visit_function(self, name: str, function: types.FunctionType) -> None:
        if function.__code__.co_filename.startswith(OWN_FOLDERS):
            self._add_all([(name, vars(function).get("__wrapped__"))])
            return
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self.holders.append(holder := Attributes(cell, ["cell_contents"]))
            self._add_variables(function, [(variable, holder.read()[0])])
        if is_users(function):
            held = ["__defaults__", "__kwdefaults__", "__dict__"]
            self.holders.append(holder := Attributes(function, held))
            self._add_all(zip((f"{function.__name__}.{each}" for each in held), holder.read(), strict=True))
            self._visit_globals(function, function.__globals__, "")

    def _visit_globals(
        self, function: types.FunctionType, scope: dict[str, Any], owner: str, outer: tuple[int, ...] = ()
    ) -> None:
        """`outer` has the ids of the scopes that led here, since Python modules may import one another."""
        names = [name for name in names_in(function.__code__, attributes=bool(owner)) if not name.startswith("__")]
        self.holders.append(holder := Globals(scope, names))
        variables = list(zip((_attribute(owner, name) for name in names), holder.read(), strict=True))
        self._add_variables(function, variables)
        for name, value in variables:
            if isinstance(value, types.ModuleType) and is_users(value) and id(vars(value)) not in outer:
                self._visit_globals(function, vars(value), name, (*outer, id(vars(value))))

    def _add_variables(self, function: types.FunctionType, variables: list[tuple[str, Any]]) -> None:
        if is_users(function):
            self.lists |= {name: value for name, value in variables if type(value) is list}
        self._add_all(variables)


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name} ({number})" for number in range(2, MAX_OBJECTS))


def _is_closed(value: Any) -> bool:
    if isinstance(value, torch.nn.Module):
        return False
    foreign = isinstance(value, types.ModuleType | torch.utils.data.Dataset | torch.utils.data.DataLoader)
    return foreign or f"{type(value).__module__}.".startswith(_CLOSED_PACKAGES)


@functools.cache
def _slots(cls: type) -> list[str]:
    with_slots = (base for base in cls.__mro__ if "__slots__" in vars(base))
    return [name for base in with_slots for name, member in vars(base).items() if inspect.ismemberdescriptor(member)]


def results_in(name: str, value: Any, outer: tuple[int, ...] = ()) -> dict[str, torch.Tensor | int | float]:
    """The tensors and numbers in what a call returns, each by an expression for it."""
    if isinstance(value, torch.Tensor | int | float):
        return {name: value}
    if isinstance(value, np.ndarray | np.generic):
        return {name: torch.from_numpy(np.array(value))} if value.dtype.kind in "iufc" else {}
    if type(value) in _PLAIN or callable(value) or _is_closed(value) or id(value) in outer:
        return {}
    if isinstance(value, Mapping):
        parts = [(f"{name}[{key!r}]", item) for key, item in value.items()]
    elif isinstance(value, list | tuple | collections.deque):
        parts = [(f"{name}[{index}]", item) for index, item in enumerate(value)]
    else:
        attributes = [*getattr(value, "__dict__", ()), *_slots(type(value))]
        parts = [(f"{name}.{each}", getattr(value, each, None)) for each in attributes]
    return {key: found for part in parts for key, found in results_in(*part, (*outer, id(value))).items()}


def tensors_in(name: str, value: Any) -> dict[str, torch.Tensor]:
    return {key: each for key, each in results_in(name, value).items() if isinstance(each, torch.Tensor)}
