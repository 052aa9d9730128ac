"""Who shares memory with whom while a program is traced, and the rules that keep writes well defined.

The tracer's private names of PyTorch, `_base`, `_version`, `_cdata` and `_is_zerotensor`, are here.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import torch

from ..ir.facts import InvalidProgram
from ..ir.program import DType
from ..ir.steps import Inside, Shape


@dataclass
class Memory:
    # The nesting depth that may write it. A region never mutates what it was handed.
    depth: int
    # Something relies on its contents, such as a backward pass.
    frozen: bool = False
    written: bool = False


@dataclass
class Value:
    # Always in float64, whatever its `dtype` in the program.
    tensor: torch.Tensor
    memory: Memory
    dtype: DType
    parent: str | None = None
    # Some elements of it, or of a value it is a view of, are the same element.
    overlapping: bool = False
    # What a hook on it sees depends on whether a checkpoint is reentrant, which by design it never is when compiled.
    hookable: bool = True
    shape: Shape = field(init=False)

    def __post_init__(self) -> None:
        # An op may change the tensor's shape in place.
        self.shape = tuple(self.tensor.shape)

    @property
    def base(self) -> torch.Tensor | None:
        return self.tensor._base

    @property
    def version(self) -> int:
        return self.tensor._version

    @property
    def has_history(self) -> bool:
        try:
            return self.tensor.grad_fn is not None or (self.tensor.requires_grad and self.base is None)
        except RuntimeError:
            # A view from inside a Function's forward, whose base has been written since.
            return False


def address(tensor: torch.Tensor) -> int:
    """Tells one storage from another, even if they are empty."""
    return tensor.untyped_storage()._cdata


def is_symbolic_zero(tensor: torch.Tensor) -> bool:
    return tensor._is_zerotensor()


def offsets(tensor: torch.Tensor) -> list[int]:
    cells = torch.arange(tensor.untyped_storage().nbytes() // tensor.element_size())
    return cells.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).flatten().tolist()


def overlaps_itself(tensor: torch.Tensor) -> bool:
    return not tensor.is_contiguous() and len(set(offsets(tensor))) < tensor.numel()


def overlap(first: Value, second: Value) -> bool:
    return first.memory is second.memory and not set(offsets(first.tensor)).isdisjoint(offsets(second.tensor))


@dataclass
class Buffer:
    """A checkpoint repeats its effects in eager and not when compiled, so nothing may depend on their count."""

    read: bool = False
    repeated: bool = False
    # The Function whose backward uses it. It is saved there, so nothing may change it afterwards.
    keeper: object | None = None

    def use(self, writes: bool, inside: Inside, function: object | None) -> None:
        """`function` is the outermost Function whose backward this use is in."""
        if self.keeper is not None and self.keeper is not function:
            raise InvalidProgram("a buffer is used after a Function saved it")
        repeated = "checkpoint" in inside and function is None
        after = Buffer(self.read or not writes, self.repeated or repeated, function)
        if after.repeated and (after.read or after.keeper is not None):
            raise InvalidProgram("a buffer that a checkpoint uses is read or saved")
        self.read, self.repeated, self.keeper = after.read, after.repeated, after.keeper
