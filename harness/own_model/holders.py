"""The mutable places in Python objects. Each can be read as a flat tuple, and written from one."""

import collections
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

Contents = tuple[Any, ...]
MISSING = object()
# A larger array is a data set, which no step writes.
_LARGEST_ARRAY = 2**26


class Holder:
    def read(self) -> Contents:
        raise NotImplementedError

    def _replace(self, contents: Contents) -> None:
        raise NotImplementedError

    def write(self, contents: Contents) -> None:
        """Another thread may be using what no run has changed, so that is left alone."""
        present = self.read()
        if len(present) != len(contents) or any(a is not b for a, b in zip(present, contents, strict=True)):
            self._replace(contents)


class Items(Holder):
    """A dict's keys and values, without the methods of a subclass, which may refuse or do more."""

    def __init__(self, mapping: dict[Any, Any]) -> None:
        self._mapping: Any = mapping
        self._base: Any = collections.OrderedDict if isinstance(mapping, collections.OrderedDict) else dict

    def read(self) -> Contents:
        return tuple(each for item in list(self._base.items(self._mapping)) for each in item)

    def _replace(self, contents: Contents) -> None:
        self._base.clear(self._mapping)
        for key, value in zip(contents[::2], contents[1::2], strict=True):
            self._base.__setitem__(self._mapping, key, value)


class Elements(Holder):
    def __init__(self, collection: list[Any] | set[Any] | collections.deque[Any]) -> None:
        self._collection = collection

    def read(self) -> Contents:
        return tuple(self._collection)

    def _replace(self, contents: Contents) -> None:
        self._collection.clear()
        if isinstance(self._collection, set):
            self._collection.update(contents)
        else:
            self._collection.extend(contents)


class Attributes(Holder):
    """Some attributes of a class, a function, a closure's cell or an object with slots."""

    def __init__(self, owner: Any, names: Sequence[str]) -> None:
        self._owner, self._names = owner, names

    def read(self) -> Contents:
        return tuple(self._get(name) for name in self._names)

    def _get(self, name: str) -> Any:
        try:
            return getattr(self._owner, name)
        except (AttributeError, ValueError):
            # An empty cell raises the second.
            return MISSING

    def _replace(self, contents: Contents) -> None:
        # A frozen dataclass refuses its own.
        base: Any = type if isinstance(self._owner, type) else object
        for name, value in _changed(self._names, self.read(), contents):
            if value is MISSING:
                base.__delattr__(self._owner, name)
            else:
                base.__setattr__(self._owner, name, value)


class Globals(Holder):
    """Only the names that code uses: Dynamo keeps compiled code among a module's globals."""

    def __init__(self, scope: dict[str, Any], names: Sequence[str]) -> None:
        self._scope, self._names = scope, names

    def read(self) -> Contents:
        return tuple(self._scope.get(name, MISSING) for name in self._names)

    def _replace(self, contents: Contents) -> None:
        for name, value in _changed(self._names, self.read(), contents):
            if value is MISSING:
                del self._scope[name]
            else:
                self._scope[name] = value


class Values(Holder):
    """Those of a scripted module's parameters or buffers, whose keys are fixed."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def read(self) -> Contents:
        return tuple(value for _, value in self._table.items())

    def _replace(self, contents: Contents) -> None:
        for (key, _), value in zip(self._table.items(), contents, strict=True):
            self._table[key] = value


def _changed(names: Sequence[str], present: Contents, wanted: Contents) -> Iterator[tuple[str, Any]]:
    return ((name, new) for name, old, new in zip(names, present, wanted, strict=True) if old is not new)


class State(Holder):
    """What only a pair of functions can reach."""

    def __init__(self, get: Callable[[], Any], put: Callable[[Any], Any]) -> None:
        self._get, self._put = get, put

    def read(self) -> Contents:
        return (self._get(),)

    def _replace(self, contents: Contents) -> None:
        self._put(contents[0])


def hidden_state(value: Any) -> Holder | None:
    """That of a generator of random numbers, or of an array."""
    if isinstance(value, torch.Generator | np.random.RandomState):
        return State(value.get_state, value.set_state)
    if isinstance(value, np.random.Generator):
        return Attributes(value.bit_generator, ["state"])
    if type(value) is random.Random:
        return State(value.getstate, value.setstate)
    if type(value) is np.ndarray and value.flags.writeable and value.nbytes <= _LARGEST_ARRAY:
        return State(value.copy, lambda saved: np.copyto(value, saved))
    return None


def global_generators() -> list[Holder]:
    # Until a device starts, the user's seed waits there, and cannot be read.
    devices = [each for each in (torch.cuda, torch.xpu) if each.is_initialized()]
    return [
        State(torch.get_rng_state, torch.set_rng_state),
        State(random.getstate, random.setstate),
        State(np.random.get_state, np.random.set_state),
        *(State(device.get_rng_state_all, device.set_rng_state_all) for device in devices),
    ]
