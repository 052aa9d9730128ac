"""One call of a user's model: the state before it, the contexts around it, and what its caller then did."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch

from .copying import Variant
from .snapshot import Snapshot

# What a caller does to a result or an input before the backward pass. A run and a repro execute the same line.
HOOK = "{}.register_hook(lambda grad: grad * 2)"
RETAIN = "{}.retain_grad()"
WRITE = "{}.mul_(2)"
WRITE_DETACHED = "{}.detach().mul_(2)"


class Action(NamedTuple):
    line: str
    tensor: str


@dataclass(frozen=True)
class Contexts:
    grad: bool = True
    inference: bool = False
    # The dtype of autocast, by the type of device.
    autocast: tuple[tuple[str, torch.dtype], ...] = ()
    default_dtype: torch.dtype = torch.float32
    default_device: str = "cpu"

    @classmethod
    def now(cls) -> "Contexts":
        devices = filter(torch.is_autocast_enabled, ("cpu", "cuda", "xpu"))
        autocast = tuple((device, torch.get_autocast_dtype(device)) for device in devices)
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        return cls(*modes, autocast, torch.get_default_dtype(), str(torch.get_default_device()))

    def of(self, variant: Variant) -> "Contexts":
        if variant.dtype is None:
            return self
        return replace(
            self, autocast=(), default_dtype=max(self.default_dtype, variant.dtype, key=lambda d: d.itemsize)
        )

    def around_forward(self) -> list[str]:
        """Expressions for the context managers."""
        mode = ["torch.inference_mode()"] if self.inference else [] if self.grad else ["torch.no_grad()"]
        device = [] if self.default_device == "cpu" else [f"torch.device({self.default_device!r})"]
        return [*mode, *device, *(f"torch.autocast({name!r}, {dtype})" for name, dtype in self.autocast)]

    @contextlib.contextmanager
    def in_forward(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for expression in self.around_forward():
                stack.enter_context(eval(expression, {"torch": torch}))
            yield

    @contextlib.contextmanager
    def in_both_passes(self) -> Iterator[None]:
        """Also leaves the contexts that `check_model` was called in."""
        before = Contexts.now()
        with contextlib.ExitStack() as stack:
            stack.callback(torch.set_default_dtype, before.default_dtype)
            torch.set_default_dtype(self.default_dtype)
            stack.enter_context(torch.inference_mode(False))
            for device, _ in before.autocast:
                stack.enter_context(torch.autocast(device, enabled=False))
            yield


@dataclass(frozen=True)
class Use:
    """What the caller did with a call."""

    # By the name of each result that a backward pass started from. What is None is made up.
    cotangents: Mapping[str, torch.Tensor | None] | None = None
    actions: tuple[Action, ...] = ()
    create_graph: bool = False
    # The call was inside a checkpoint.
    checkpointed: bool = False
    # Another call of the same code, made before this one's backward pass.
    later: "Call | None" = None

    def overwrites_inputs(self) -> bool:
        return self is not self.without_overwrites()

    def without_overwrites(self) -> "Use":
        kept = tuple(each for each in self.actions if each.tensor.startswith("output") or each.line != WRITE_DETACHED)
        return self if kept == self.actions else replace(self, actions=kept)


@dataclass(frozen=True, eq=False)
class Call:
    snapshot: Snapshot
    contexts: Contexts
    use: Use = field(default_factory=Use)
    variant: Variant = field(default_factory=Variant)

    @property
    def is_as_given(self) -> bool:
        return self.variant == Variant()

    def in_dtype(self, dtype: torch.dtype) -> "Call":
        return replace(self, variant=self.variant._replace(dtype=dtype))

    def moved(self, seed: int) -> "Call":
        return replace(self, variant=self.variant._replace(moved=seed))


class Backward(NamedTuple):
    """How made-up cotangents differ from contiguous ones for every result."""

    transposed: bool = False
    # The one result that gets a cotangent.
    only: str | None = None

    def __str__(self) -> str:
        if self.only:
            return f", with a backward pass from {self.only} alone"
        return ", with non-contiguous cotangents" if self.transposed else ""
