"""Runs a call eagerly to learn whether its result is defined, and whether its operands can be any numbers."""

from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..ir.facts import InvalidProgram
from .invocation import Invocation, refusing
from .opaque import Arrays, eager_gradients, is_derivative, results_at

# These address the storage, which compiled code lays out as it likes.
_BY_STORAGE = {"as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter", "resize_", "resize_as_"}
_CHOOSE_AT_TIES = {"sort", "topk", "kthvalue", "mode", "median", "nanmedian"}


class _Watching(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.ops: list[Any] = []
        # Of the coarsest floating-point result.
        self.bits = 64
        self.orders_integers = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # It would import Dynamo, which takes seconds.
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.ops.append(func)
        if func.overloadpacket.__name__ in _CHOOSE_AT_TIES and not (kwargs or {}).get("stable"):
            # Rounding noise shows where floating-point numbers tie, but cannot move integers.
            self.orders_integers |= not args[0].is_floating_point()
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and (tensor.is_floating_point() or tensor.is_complex()):
                self.bits = min(self.bits, torch.finfo(tensor.dtype).bits if tensor.numel() else 64)
        return result


def cotangents_for(results: Arrays) -> Arrays:
    stream = np.random.default_rng(1)
    return [stream.uniform(0.5, 2, result.shape) for result in results]


def _spread_out(array: np.ndarray) -> torch.Tensor:
    """With other strides and another offset."""
    return torch.stack([torch.full(array.shape, torch.nan, dtype=torch.float64), torch.tensor(array)], -1)[..., 1]


def _column_major(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(array, order="F"))


def raw_result(invocation: Invocation, operands: Arrays) -> tuple[Any, bool]:
    """And whether it rounds to float32. Raises InvalidProgram if its operands' numbers alone do not settle it."""
    function, state = invocation.runnable(len(operands)), torch.get_rng_state()
    tensors = [torch.tensor(array) for array in operands]
    with refusing():
        (result,) = function(*tensors)
        with torch.random.fork_rng(devices=[]), _Watching() as watched:
            function(*tensors)
    if not torch.equal(state, torch.get_rng_state()):
        torch.set_rng_state(state)
        raise InvalidProgram("it is random")
    if any(not np.array_equal(tensor.numpy(), array) for tensor, array in zip(tensors, operands, strict=True)):
        raise InvalidProgram("it changes an operand")
    if watched.orders_integers:
        raise InvalidProgram("it orders integers, whose ties may fall either way")
    if watched.bits < 32:
        raise InvalidProgram("it rounds to 16 bits, which a compiler may leave out")
    # A public function that is wrong for a permuted operand has a bug, which is for a program to show.
    layouts = [_spread_out, _column_major] if invocation.is_internal else [_spread_out]
    differs = any(_differs(function, list(map(layout, operands)), result) for layout in layouts)
    if differs or not _BY_STORAGE.isdisjoint(invocation.name.split(".")):
        raise InvalidProgram("its result depends on strides")
    return result, watched.bits == 32


def _differs(function: Any, operands: list[torch.Tensor], result: Any) -> bool:
    try:
        with refusing():
            (other,) = function(*operands)
    except InvalidProgram:
        # It says so when their strides do not suit it.
        return False
    try:
        torch.testing.assert_close(result, other, equal_nan=True)
    except AssertionError:
        return True
    return False


def vet(invocation: Invocation, operands: Arrays, must_be_smooth: bool) -> None:
    """Raises InvalidProgram unless both passes are finite and defined."""
    function = invocation.runnable(len(operands))
    with refusing():
        results = results_at(function, operands)
        cotangents = cotangents_for(results)
        grads = eager_gradients(function, operands, cotangents, invocation.constants)
        if not all(np.isfinite(array).all() for array in (*results, *grads)):
            raise InvalidProgram("its result or its gradient is not finite")
        confirmed = is_derivative(function, operands, cotangents, invocation.constants, grads)
    if confirmed is False and _is_nondeterministic(function, operands):
        raise InvalidProgram("it is nondeterministic")
    if must_be_smooth and (confirmed is None or (invocation.is_derivative and not confirmed)):
        raise InvalidProgram("it is not smooth at these numbers")


def _is_nondeterministic(function: Any, operands: Arrays) -> bool:
    """By PyTorch's own word, as where several elements are written to one place."""
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        results_at(function, operands)
    except RuntimeError:
        return True
    finally:
        torch.use_deterministic_algorithms(before[0], warn_only=before[1])
    return False


def both_passes(invocation: Invocation, operands: Arrays) -> None:
    """Forward and backward, for a call whose results have not been converted to real tensors."""
    leaves = [torch.tensor(x, requires_grad=i not in invocation.constants) for i, x in enumerate(operands)]
    results = tree_leaves(invocation.runnable(len(operands))(*leaves))
    roots = [each for each in results if isinstance(each, torch.Tensor) and each.requires_grad]
    # Autograd refuses some cotangents, and this one is nearly always allowed.
    torch.autograd.backward(roots, [root.detach() for root in roots])


def aten_ops(invocation: Invocation, operands: Arrays) -> set[str]:
    """As eager runs them, and for a write its functional form too."""
    with refusing():
        # A module is built first, so that the ops that make its weights are not counted.
        invocation.runnable(len(operands))
        with torch.enable_grad(), _Watching() as watched:
            both_passes(invocation, operands)
    return {name for op in watched.ops for name in (str(op.overloadpacket), str(op.overloadpacket).removesuffix("_"))}
