"""Dispatch modes for a user's model, which may hold higher-order ops and weights of any size."""

import weakref
from typing import Any

import torch

from ...oracles.judge.compare import TOLERANCE
from ..under_test import torch_internals
from ..under_test.noise import RoundingNoise
from . import internals

_LARGE = 2**18


class _AlsoHigherOrder:
    """Eager `cond` and its kin compile themselves, which Dynamo would skip under any other mode."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True


def _is_higher_order(op: Any) -> bool:
    return not hasattr(op, "tags")


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype.to_real()).removeprefix("torch.")


class Survey(_AlsoHigherOrder, torch_internals.DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        # The coarsest dtype that any op rounds to, casts and autocast included.
        self.precision = "float64"
        self.differentiates = False
        self.has_higher_order_ops = False
        # Whether the backward pass runs some of the forward again, as a checkpoint does.
        self.recomputes = False
        # Whether the forward casts a value to a narrow dtype and straight back, for the sake of the rounding.
        self.rounds_on_purpose = False
        # For each random op, a number that other draws would change.
        self.draws: list[float] = []
        self._narrowed: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if internals.is_tracing(args):
            return op(*args, **(kwargs or {}))
        in_backward = torch_internals.in_backward()
        self.differentiates |= in_backward
        self.has_higher_order_ops |= _is_higher_order(op)
        self.recomputes |= in_backward and torch.is_grad_enabled()
        may_draw = not _is_higher_order(op) and torch.Tag.nondeterministic_seeded in op.tags
        before = _random_state() if may_draw else None
        result = op(*args, **(kwargs or {}))
        tensors = list(torch_internals.flatten_with_names(result, "").values())
        for tensor in tensors:
            self.precision = max(self.precision, _name_of(tensor.dtype), key=lambda each: TOLERANCE.get(each, 0))
        if may_draw and _random_state() != before:
            # The mask of a fused dropout comes last.
            self.draws.append(_digest(tensors[-1]))
        if op is torch.ops.aten._to_copy.default and not in_backward and args[0].is_floating_point():
            self.rounds_on_purpose |= id(args[0]) in self._narrowed and result.dtype.itemsize > 2
            if result.is_floating_point() and result.dtype.itemsize <= 2 < args[0].dtype.itemsize:
                self._narrowed[id(result)] = result
        return result


def _random_state() -> list[bytes]:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [state.numpy().tobytes() for state in (torch.get_rng_state(), *on_gpus)]


def _digest(drawn: torch.Tensor) -> float:
    numbers = drawn.detach().abs() if drawn.is_complex() else drawn.detach()
    flat = numbers.double().flatten()
    return float(flat @ torch.arange(len(flat), dtype=flat.dtype, device=flat.device).sin())


class Noise(_AlsoHigherOrder, RoundingNoise):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if internals.is_tracing(args):
            return op(*args, **(kwargs or {}))
        if _is_higher_order(op):
            return torch_internals.map_tensors(self._nudged, op(*args, **(kwargs or {})))
        return super().__torch_dispatch__(op, types, args, kwargs)

    def _nudged(self, value: Any, floor: float = 0, size: float | None = None) -> Any:
        """A draw for each number of a large weight would take far longer than the op that reads it."""
        is_large = isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel() > _LARGE
        if not is_large or value.dim() < 2 or floor:
            return super()._nudged(value, floor, size)
        first, rest = (
            2 * torch.rand(shape, generator=self._generator, dtype=torch.float64, device="cpu").to(value) - 1
            for shape in ((*value.shape[:-1], 1), value.shape[-1:])
        )
        return value.clone().addcmul_(
            value * first.sign(), rest, value=self._ulps * self._eps if size is None else size
        )
