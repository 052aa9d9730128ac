"""Redraws the rounding of every op, which shows how far an honest implementation could land from the reference."""

from typing import Any

import torch

from .private import DispatchMode, mutates, op_name

# These round nothing, and a backward may rely on finding their result among their operands.
_EXACT = {"amax", "amin", "maximum", "minimum", "clone", "copy_", "_to_copy", "where", "_unsafe_view"}
_ULPS = 2


class RoundingNoise(DispatchMode):
    def __init__(self, dtype: torch.dtype, seed: int) -> None:
        super().__init__()
        self._size = _ULPS * torch.finfo(dtype).eps
        self._generator = torch.Generator().manual_seed(seed)

    def _nudged(self, value: Any) -> Any:
        if not (isinstance(value, torch.Tensor) and value.is_floating_point()):
            return value
        jitter = 2 * torch.rand(value.shape, generator=self._generator, dtype=torch.float64) - 1
        # A clone keeps the strides, on which later views depend.
        return value.clone().mul_((1 + self._size * jitter).to(value.device))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view or op_name(op) in _EXACT or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if mutates(op):
            result = op(args[0], *map(self._nudged, args[1:]), **kwargs)
            args[0].copy_(self._nudged(args[0]))
            return result
        if torch.Tag.pointwise in op.tags and op_name(op) in ("eq", "ne", "lt", "le", "gt", "ge"):
            return op(*args, **kwargs)
        result = op(*map(self._nudged, args), **kwargs)
        return result.copy_(self._nudged(result)) if isinstance(result, torch.Tensor) else result
