"""Makes every op round at random, which shows how far a correct implementation could land from float64."""

import math
from typing import Any, TypeGuard

import torch

from .torch_internals import DispatchMode, in_backward, is_symbolic_zero, op_name, written_arguments

# These round nothing on real numbers, and a backward may rely on finding their result among their operands.
_EXACT = {"amax", "amin", "maximum", "minimum", "clone", "copy_", "_to_copy", "where", "_unsafe_view"}
_EXACT |= {"abs", "scatter_reduce", "index_reduce"}
_EXACT |= {"eq", "ne", "lt", "le", "gt", "ge"}
# Nor do these, if they take one element of a tensor and return no index, as a norm of infinite order does.
_MAY_SELECT = {"max", "min", "median", "nanmedian", "aminmax", "norm", "linalg_vector_norm"}
# These write their random numbers into an operand.
_EXACT |= {"rrelu_with_noise", "bernoulli_", "empty_like"}
# A backward may compare what these fetch from a result with an operand, to learn which element was taken.
_EXACT_IN_BACKWARD = {"gather", "index_select"}
# A zero from these is zero in any implementation. Another op's may be a tiny number of either sign elsewhere.
_KEEPS_ZEROS = """
    abs add addcmul addmm bmm cat constant_pad_nd cumsum div fill flip gather index index_add index_put index_select
    leaky_relu masked_fill max mean mm mul mv neg pow prod relu repeat roll select_scatter stack sub sum tril zero
    diagonal_scatter index_copy index_fill scatter scatter_add slice_scatter zeros_like full new_zeros triu xlogy zeros
""".split()  # noqa: SIM905
# Which of several equal elements these take is not defined, even among zeros.
_CHOOSES = {"sort", "topk", "kthvalue", "median", "cummax", "cummin", "_embedding_bag"}
_CHOOSES |= {"max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool3d"}
# These update their running statistics, though their schemas do not say so.
_NUDGED_OPERANDS = dict.fromkeys(["native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"], 3)
# Equal terms, such as the cotangent of a sum, all round the same way, so the error of these grows with their number.
_SUMS = {"sum", "mean", "nansum"}
_SUMS_COTANGENT = {"_log_softmax_backward_data", *(f"native_{x}_norm_backward" for x in ("batch", "layer", "group"))}
# Inductor adds at most so many in a row. With the judge's slack, an ulp for this few covers the worst case.
_MOST_TERMS, _TERMS_PER_ULP = 4096, 16
_NARROW = (torch.float16, torch.bfloat16, torch.float8_e5m2)
_ULPS = 2
_FLOAT32_EPS = torch.finfo(torch.float32).eps


def _rounds(value: Any) -> TypeGuard[torch.Tensor]:
    is_inexact = isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())
    return is_inexact and not is_symbolic_zero(value)


def _magnitudes(tensor: torch.Tensor) -> torch.Tensor:
    # To move the infinities of an attention mask would make them NaN.
    return tensor.abs().nan_to_num(posinf=0)


def _scale(*values: Any) -> float:
    """The largest magnitude among them, up to 1."""
    return min(1, max((float(_magnitudes(each).max()) for each in values if _rounds(each) and each.numel()), default=0))


def _is_plain(tensor: torch.Tensor) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided and not tensor.is_meta


def _only_selects(operands: list[Any], result: Any) -> bool:
    """Whether each number of the result is, but for its sign, one of the operand's."""
    tensors = [each for each in operands if isinstance(each, torch.Tensor)]
    results = result if isinstance(result, tuple) else [result]
    if len(tensors) != 1 or not all(_rounds(each) and _is_plain(each) for each in (*tensors, *results)):
        return False
    if any(each.numel() >= tensors[0].numel() for each in results):
        return False
    elements, *selected = (each.abs().double().flatten() for each in (*tensors, *results))
    return all(torch.isin(each, elements).all() for each in selected)


class RoundingNoise(DispatchMode):
    """Sample 0 moves nothing. Any dispatch mode changes which formulas PyTorch takes, so noise is measured from it."""

    def __init__(self, dtype: torch.dtype, sample: int) -> None:
        super().__init__()
        self._ulps = _ULPS if sample else 0
        self._eps = torch.finfo(dtype).eps
        # Another formula, or a narrower accumulator, may square a number. So in one sample, what would not survive
        # that overflows at once.
        widest = torch.finfo(torch.promote_types(dtype, torch.float32)).max
        self._overflows_above = math.sqrt(widest) if sample == 1 else None
        self._generator = torch.Generator().manual_seed(sample)

    def _nudged(self, value: Any, floor: float = 0, size: float | None = None) -> Any:
        """A number below `floor` moves as much as one of that size."""
        if not _rounds(value):
            return value
        dtype = torch.complex128 if value.is_complex() else torch.float64
        uniform = torch.rand(value.shape, generator=self._generator, dtype=dtype).to(value.device)
        centred = 2 * uniform - (1 + 1j if value.is_complex() else 1)
        size = self._ulps * self._eps if size is None else size
        # A clone keeps the strides, on which later views depend.
        return value.clone().add_(size * centred * _magnitudes(value).clamp(min=floor))

    def _floor(self, op: Any, args: Any, result: torch.Tensor) -> float:
        """How large the numbers may be that cancel inside the op."""
        name = op_name(op)
        if name.rstrip("_") in _KEEPS_ZEROS:
            return 0
        scale = _scale(*args[:1], result)
        if "backward" in name or (in_backward() and torch.Tag.pointwise not in op.tags):
            # It is linear in the gradient, and so is its error, however small the gradient is.
            return scale
        # `expm1` may be computed as `exp(x) - 1`, though in float32 at least.
        return max(scale, min(1, _FLOAT32_EPS / self._eps))

    def _accumulate(self, name: str, terms: torch.Tensor, result: Any) -> None:
        """Moves each result of a long sum as far as adding its terms in a row might."""
        results = [
            each for each in (result if isinstance(result, tuple) else [result]) if _rounds(each) and each.numel()
        ]
        count = max((terms.numel() // each.numel() for each in results), default=0)
        floor = 0
        if name in _SUMS_COTANGENT and count:
            # It takes a mean of the cotangent from each element, which may leave only that mean's error.
            count, floor = max(count, *terms.shape, 0), float(_magnitudes(terms).max())
        # Narrow floats are added in float32.
        size = min(count, _MOST_TERMS) / _TERMS_PER_ULP * min(self._eps, _FLOAT32_EPS)
        for each in results if self._ulps and size > self._ulps * self._eps else []:
            each.copy_(self._nudged(each, floor, size))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op_name(op)
        if name == "_to_copy" and args[0].dtype == torch.float64 and kwargs.get("dtype") in _NARROW:
            # Some releases and devices round to float32 on the way, which can tip a number that lies near a tie.
            return op(self._nudged(args[0], size=_FLOAT32_EPS if self._ulps else 0), **kwargs)
        is_exact = name in _EXACT or (name in _EXACT_IN_BACKWARD and in_backward())
        # A collective's result is waited for by its memory, so no copy can stand in for it.
        if op.is_view or is_exact or "c10d" in op.namespace or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        written, moved = written_arguments(op), list(args)
        for position, arg in enumerate(args[: _NUDGED_OPERANDS.get(name)]):
            if position not in written:
                moved[position] = self._nudged(arg, (_scale(arg) or 1) if name in _CHOOSES else 0)
        try:
            result = op(*moved, **kwargs)
        except RuntimeError:
            # An operand may have to be exactly 0 or 1, or symmetric. Its result is still moved.
            result = op(*args, **kwargs)
        if name in _MAY_SELECT and _only_selects(moved, result):
            return op(*args, **kwargs)
        if name in _SUMS or name in _SUMS_COTANGENT:
            self._accumulate(name, args[0], result)
        changed = [args[position] if position < len(args) else kwargs.get(key) for position, key in written.items()]
        for tensor in filter(_rounds, changed or [result]):
            tensor.copy_(self._nudged(tensor, self._floor(op, args, tensor)))
            if self._overflows_above and (too_large := tensor.abs() > self._overflows_above).any():
                tensor.copy_(torch.where(too_large, tensor * math.inf, tensor))
        return result
