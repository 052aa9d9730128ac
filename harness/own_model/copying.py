"""Copies a model and its inputs with all that a compiler looks at: strides, shared memory, views and history."""

import copy
from typing import Any, NamedTuple

import torch

from ..under_test.torch_internals import base_of, flatten_with_names, map_tensors

_MOVE = 0.05


def is_plain(tensor: torch.Tensor) -> bool:
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided and not tensor.is_nested
    )


def _module_of(model: Any) -> torch.nn.Module | None:
    module = getattr(model, "__self__", model)
    return module if isinstance(module, torch.nn.Module) else None


def state_of(model: Any) -> dict[str, torch.Tensor]:
    """Parameters, buffers, and tensors that are plain attributes."""
    if (module := _module_of(model)) is None:
        return {}
    attributes = {f"{path}.{name}".lstrip("."): v for path, m in module.named_modules() for name, v in vars(m).items()}
    plain = {name: value for name, value in attributes.items() if isinstance(value, torch.Tensor)}
    return dict([*module.named_parameters(), *module.named_buffers()]) | plain


class Variant(NamedTuple):
    """How a copy differs from what the user passed."""

    # Every narrower float gets this dtype.
    dtype: torch.dtype | None = None
    # Unless it is 0, the seed by which each number that needs a gradient moves a few percent.
    moved: int = 0

    def __str__(self) -> str:
        dtype = f", in {str(self.dtype).removeprefix('torch.')}" if self.dtype else ""
        return dtype + (", on nearby numbers" if self.moved else "")


class Copy:
    def __init__(
        self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], variant: Variant, log: object = None
    ) -> None:
        self._variant = variant
        self._generator = torch.Generator().manual_seed(variant.moved)
        self._copies: dict[int, torch.Tensor] = {}
        self._storages: dict[tuple[int, torch.dtype], torch.UntypedStorage] = {}
        # By the name of an input, the leaf that its gradient ends up in.
        self.leaves: dict[str, torch.Tensor] = {}
        originals = flatten_with_names(args, "args") | flatten_with_names(kwargs, "kwargs") | state_of(model)
        self.tensors = {name: self._copied(tensor, name) for name, tensor in originals.items()}
        # What any other callable holds is reached through the autograd graph.
        self.model = model if _module_of(model) is None else copy.deepcopy(model, {**self._copies, id(log): log})
        self.args, self.kwargs = map_tensors(lambda tensor: self._copies[id(tensor)], (args, kwargs))

    def _copied(self, tensor: torch.Tensor, name: str) -> torch.Tensor:
        if id(tensor) not in self._copies:
            self._copies[id(tensor)] = self._new(tensor, name)
        return self._copies[id(tensor)]

    def _new(self, tensor: torch.Tensor, name: str) -> torch.Tensor:
        base = base_of(tensor) if is_plain(tensor) else None
        if base is not None and base.dtype == tensor.dtype and not (tensor.requires_grad and tensor.is_leaf):
            whole = self._copied(base, f"base of {name}")
            return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        values = self._values(tensor)
        if not tensor.requires_grad:
            return values
        if tensor.is_leaf:
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            self.leaves[name] = torch.nn.Parameter(values) if is_parameter else values.requires_grad_()
            return self.leaves[name]
        self.leaves[name] = values.clone().requires_grad_()
        return values.copy_(self.leaves[name])

    def _values(self, tensor: torch.Tensor) -> torch.Tensor:
        dtype = tensor.dtype
        if (wider := self._variant.dtype) and (dtype.is_floating_point or dtype.is_complex):
            wider = wider.to_complex() if dtype.is_complex else wider
            dtype = max(dtype, wider, key=lambda each: each.itemsize)
        if not is_plain(tensor):
            return tensor.detach().to(dtype, copy=True)
        storage, detached = tensor.untyped_storage(), tensor.detach()
        if (key := (storage.data_ptr(), tensor.dtype)) not in self._storages:
            whole = detached.new_empty(0).set_(storage).to(dtype, copy=True)
            if self._variant.moved and tensor.requires_grad:
                uniform = torch.rand(whole.shape, generator=self._generator, dtype=torch.float32)
                whole.mul_(1 + _MOVE * (2 * uniform.to(whole.device) - 1))
            self._storages[key] = whole.untyped_storage()
        empty = detached.new_empty(0, dtype=dtype)
        return empty.set_(self._storages[key], tensor.storage_offset(), tensor.shape, tensor.stride())
