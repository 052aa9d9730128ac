"""All that a call can reach, as it was at one moment. A run gets that state back, with copies for tensors.

The user's objects keep their identity, which closures, optimizers and Dynamo's guards rely on. Only what they hold is
swapped, and swapped back afterwards. The user's own tensors are never part of a run.
"""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .copying import Copies, Variant
from .holders import global_generators
from .reach import Reach

MODEL = ""


@dataclass
class Live:
    """What one run works on."""

    roots: dict[str, Any]
    tensors: dict[str, torch.Tensor]
    # By the name of a tensor, the leaf that its gradient ends up in.
    leaves: dict[str, torch.Tensor]

    def call(self, model: Callable[..., Any]) -> Any:
        return model(*self.roots["args"], **self.roots["kwargs"])

    def tensors_now(self) -> dict[str, torch.Tensor]:
        """With those that the run has stored, such as a grown cache or an optimizer's first state."""
        return self.tensors | Reach(self.roots).tensors


class Snapshot:
    def __init__(
        self, model: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], named: Mapping[str, Any] | None = None
    ) -> None:
        """`named` has other things to hold, or better names for arguments."""
        roots = {**(named or {}), MODEL: model, "args": args, "kwargs": dict(kwargs)}
        reach = Reach(roots)
        frozen = Copies(reach.tensors, Variant())
        self.model, self.modules, self.lists, self.tensors = model, reach.modules, reach.lists, frozen.tensors
        iterators = _copied(reach.iterators)
        self._iterators, stand_ins = list(iterators.values()), frozen.by_id | iterators
        self._roots = {name: _substituted(value, stand_ins) for name, value in roots.items()}
        self._holders = [*reach.holders, *global_generators()]
        self._contents = [_substituted(holder.read(), stand_ins) for holder in self._holders]
        self._outside: dict[int, tuple[str, torch.Tensor]] = {}

    @property
    def device(self) -> str:
        return next((tensor.device.type for tensor in self.tensors.values() if not tensor.is_cpu), "cpu")

    def name_of_outside(self, leaf: torch.Tensor) -> str:
        """For a leaf that only the autograd graph leads to, such as a weight of a scripted module."""
        return self._outside.setdefault(id(leaf), (f"outside leaf {len(self._outside) + 1}", leaf))[0]

    @contextlib.contextmanager
    def restored(self, variant: Variant) -> Iterator[Live]:
        copies = Copies(self.tensors, variant)
        stand_ins = copies.by_id | _copied(self._iterators)
        present = [holder.read() for holder in self._holders]
        try:
            for holder, contents in zip(self._holders, self._contents, strict=True):
                holder.write(_substituted(contents, stand_ins))
            roots = {name: _substituted(value, stand_ins) for name, value in self._roots.items()}
            yield Live(roots, copies.tensors, copies.leaves)
        finally:
            for holder, contents in zip(self._holders, present, strict=True):
                holder.write(contents)


def _copied(iterators: list[Iterator[Any]]) -> dict[int, Any]:
    return {id(each): copy.copy(each) for each in iterators}


def _substituted(value: Any, copies: dict[int, Any]) -> Any:
    """What cannot be changed is rebuilt, if it holds something that is copied."""
    if id(value) in copies:
        return copies[id(value)]
    if type(value) is int and value in copies:
        # A key such as `id(weight)`.
        return id(copies[value])
    if isinstance(value, functools.partial):
        parts = (value.func, value.args, *value.keywords.values())
        if (changed := _substituted(parts, copies)) is parts:
            return value
        return functools.partial(changed[0], *changed[1], **dict(zip(value.keywords, changed[2:], strict=True)))
    if not isinstance(value, tuple):
        return value
    items = [_substituted(item, copies) for item in value]
    if all(new is old for new, old in zip(items, value, strict=True)):
        return value
    return getattr(type(value), "_make", type(value))(items)
