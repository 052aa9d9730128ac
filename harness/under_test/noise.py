"""Makes every op round at random, which shows how far a correct implementation could land from float64."""

from typing import Any

import torch

from .torch_internals import DispatchMode, mutates, op_name

# These round nothing, and a backward may rely on finding their result among their operands.
_EXACT = {"amax", "amin", "maximum", "minimum", "clone", "copy_", "_to_copy", "where", "_unsafe_view"}
_EXACT |= {"scatter_reduce", "index_reduce"}
_EXACT |= {"eq", "ne", "lt", "le", "gt", "ge"}
# These write their random numbers into an operand.
_EXACT |= {"rrelu_with_noise", "bernoulli_", "empty_like"}
# A zero from these is zero in any implementation. Another op's may be a tiny number of either sign elsewhere.
_KEEPS_ZEROS = """
    abs add addcmul addmm bmm cat constant_pad_nd cumsum div fill flip gather index index_add index_put index_select
    leaky_relu masked_fill max mean mm mul mv neg pow prod relu repeat roll select_scatter stack sub sum tril zero
    diagonal_scatter index_copy index_fill scatter scatter_add slice_scatter zeros_like
""".split()  # noqa: SIM905
# Which of several equal elements these take is not defined, even among zeros.
_CHOOSES = {"sort", "topk", "kthvalue", "median", "cummax", "cummin", "_embedding_bag"}
_CHOOSES |= {"max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool3d"}
# These update their running statistics, though their schemas do not say so.
_NUDGED_OPERANDS = dict.fromkeys(["native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"], 3)
_NARROW = (torch.float16, torch.bfloat16, torch.float8_e5m2)
_ULPS = 2


class RoundingNoise(DispatchMode):
    def __init__(self, dtype: torch.dtype, seed: int) -> None:
        super().__init__()
        self._size = _ULPS * torch.finfo(dtype).eps
        self._generator = torch.Generator().manual_seed(seed)

    def _nudged(self, value: Any, near_zero_too: bool = False, size: float = 0) -> Any:
        if not (isinstance(value, torch.Tensor) and value.is_floating_point()):
            return value
        uniform = torch.rand(value.shape, generator=self._generator, dtype=torch.float64).to(value.device)
        # To move the infinities of an attention mask would make them NaN.
        scale = (value.abs().clamp(min=1) if near_zero_too else value).nan_to_num(posinf=0, neginf=0)
        # A clone keeps the strides, on which later views depend.
        return value.clone().add_((size or self._size) * (2 * uniform - 1) * scale)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op_name(op)
        if name == "_to_copy" and args[0].dtype == torch.float64 and kwargs.get("dtype") in _NARROW:
            # Some releases and devices round to float32 on the way, which can tip a number that lies near a tie.
            return op(self._nudged(args[0], size=torch.finfo(torch.float32).eps), **kwargs)
        if op.is_view or name in _EXACT or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        kept = 1 if mutates(op) else 0
        moved = [self._nudged(arg, name in _CHOOSES) for arg in args[kept : _NUDGED_OPERANDS.get(name)]]
        result = op(*args[:kept], *moved, *args[kept + len(moved) :], **kwargs)
        changed = args[0] if mutates(op) else result
        if isinstance(changed, torch.Tensor) and changed.is_floating_point():
            changed.copy_(self._nudged(changed, near_zero_too=name.rstrip("_") not in _KEEPS_ZEROS))
        return result
