"""Copies tensors with all that a compiler looks at: strides, shared memory, views, history, hooks and marks."""

from collections import Counter
from typing import NamedTuple

import torch

from ..errors import CannotTell
from ..under_test.torch_internals import base_of
from . import internals

_MOVE = 0.05
# A batch may be a slice of a whole data set, of which no more than this many bytes are copied with it.
_MOST_UNUSED = 2**22


def is_plain(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and is_dense


def memory_of(tensor: torch.Tensor) -> int | None:
    return tensor.untyped_storage().data_ptr() if is_plain(tensor) and tensor.numel() else None


class Variant(NamedTuple):
    """How a copy differs from what the user passed."""

    # Every narrower float gets this dtype.
    dtype: torch.dtype | None = None
    # Unless it is 0, the seed by which each number that needs a gradient moves a few percent.
    moved: int = 0

    def __str__(self) -> str:
        dtype = f", in {str(self.dtype).removeprefix('torch.')}" if self.dtype else ""
        return dtype + (", on nearby numbers" if self.moved else "")


class Copies:
    def __init__(self, originals: dict[str, torch.Tensor], variant: Variant) -> None:
        for name, tensor in originals.items():
            if reason := internals.why_not_copied(tensor):
                raise CannotTell(f"{name} {reason}")
        self._variant = variant
        self._generator = torch.Generator().manual_seed(variant.moved)
        self._names = {id(tensor): name for name, tensor in originals.items()}
        self._sharers = Counter(map(memory_of, originals.values()))
        self._storages: dict[tuple[int, torch.dtype], torch.UntypedStorage] = {}
        # By the id of the original.
        self.by_id: dict[int, torch.Tensor] = {}
        # By the name of a tensor, the leaf that its gradient ends up in.
        self.leaves: dict[str, torch.Tensor] = {}
        with internals.plain_autograd():
            self.tensors = {name: self._copied(tensor, name) for name, tensor in originals.items()}

    def _copied(self, tensor: torch.Tensor, name: str) -> torch.Tensor:
        if id(tensor) not in self.by_id:
            self.by_id[id(tensor)] = copy = self._new(tensor, self._names.get(id(tensor), name))
            if is_plain(tensor):
                # Such as the marks of `mark_dynamic`, or a weight's running average.
                for key, value in vars(tensor).items():
                    vars(copy)[key] = self._copied(value, "") if id(value) in self._names else value
            if tensor.is_leaf and tensor.requires_grad:
                self._copy_leaf_state(tensor, copy)
        return self.by_id[id(tensor)]

    def _copy_leaf_state(self, tensor: torch.Tensor, copy: torch.Tensor) -> None:
        if tensor.grad is not None:
            has_copy = id(tensor.grad) in self._names
            copy.grad = self._copied(tensor.grad, "") if has_copy else self._values(tensor.grad)
        on_gradient, after_accumulation = internals.hooks_of(tensor)
        for hook in on_gradient:
            copy.register_hook(hook)
        for hook in after_accumulation:
            copy.register_post_accumulate_grad_hook(hook)

    def _new(self, tensor: torch.Tensor, name: str) -> torch.Tensor:
        base = base_of(tensor) if is_plain(tensor) and not self._is_small_part(tensor) else None
        is_plain_view = base is not None and base.dtype == tensor.dtype and not (tensor.is_conj() or tensor.is_neg())
        if base is not None and is_plain_view and not (tensor.requires_grad and tensor.is_leaf):
            whole = self._copied(base, f"base of {name}")
            with torch.set_grad_enabled(tensor.requires_grad):
                return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        values = self._values(tensor)
        if not tensor.requires_grad:
            return torch.nn.Parameter(values, False) if isinstance(tensor, torch.nn.Parameter) else values
        if tensor.is_leaf:
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            self.leaves[name] = torch.nn.Parameter(values) if is_parameter else values.requires_grad_()
            return self.leaves[name]
        self.leaves[name] = values.clone().requires_grad_()
        return values.copy_(self.leaves[name])

    def _is_small_part(self, tensor: torch.Tensor) -> bool:
        is_alone = self._sharers[memory_of(tensor)] <= 1
        return is_alone and tensor.untyped_storage().nbytes() - tensor.nbytes > _MOST_UNUSED

    def _values(self, tensor: torch.Tensor) -> torch.Tensor:
        dtype = tensor.dtype
        if (wider := self._variant.dtype) and (dtype.is_floating_point or dtype.is_complex):
            wider = wider.to_complex() if dtype.is_complex else wider
            dtype = max(dtype, wider, key=lambda each: each.itemsize)
        detached = tensor.detach()
        if not is_plain(tensor) or self._is_small_part(tensor):
            return detached.to(dtype, copy=True)
        storage = tensor.untyped_storage()
        if (key := (storage.data_ptr(), tensor.dtype)) not in self._storages:
            whole = detached.new_empty(0).set_(storage).to(dtype, copy=True)
            if self._variant.moved and tensor.requires_grad:
                uniform = torch.rand(whole.shape, generator=self._generator, dtype=torch.float32, device="cpu")
                whole.mul_(1 + _MOVE * (2 * uniform.to(whole.device) - 1))
            self._storages[key] = whole.untyped_storage()
        empty = detached.new_empty(0, dtype=dtype)
        values = empty.set_(self._storages[key], tensor.storage_offset(), tensor.shape, tensor.stride())
        return internals.with_lazy_signs_of(tensor, values)
