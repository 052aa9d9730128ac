"""Turns what a run observed into what the judge compares. Of a large tensor it needs only the elements that decide."""

from collections.abc import Iterator

import numpy as np
import torch

from ...oracles.judge.verdict import Observed, Tensor
from ..under_test.torch_internals import inner_tensors
from .running import Value

# Small enough for the CPU's cache.
_CHUNK = 2**16
_LARGE = 2**12


def _reals(tensor: torch.Tensor) -> torch.Tensor:
    parts = [part.detach().to_dense() for part in inner_tensors(tensor)]
    reals = [torch.view_as_real(part.resolve_conj()) if part.is_complex() else part for part in parts]
    return reals[0] if len(reals) == 1 else torch.cat([part.double().flatten() for part in reals])


def _dtype(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.double().numpy(force=True)


def observed(value: Value) -> Observed:
    if isinstance(value, list):
        return [observed(item) if isinstance(item, torch.Tensor) else item for item in value]  # pyright: ignore[reportReturnType]
    return Tensor(_array(_reals(value)), _dtype(value)) if isinstance(value, torch.Tensor) else value


def _chunks(*tensors: torch.Tensor) -> Iterator[tuple[np.ndarray, ...]]:
    for pieces in zip(*(_reals(each).flatten().split(_CHUNK) for each in tensors), strict=True):
        yield tuple(map(_array, pieces))


def deciding(compiled: Value, eager: Value, reference: Value, relative: float) -> list[Observed]:
    """The three, with every element at which a maximum that `compare` takes is reached."""
    values = [compiled, eager, reference]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if len(tensors) < len(values) or len({tuple(_reals(t).shape) for t in tensors}) > 1 or tensors[0].numel() <= _LARGE:
        return [observed(value) for value in values]
    kept = []
    with np.errstate(invalid="ignore"):
        for ours, theirs, right in _chunks(*tensors):
            error, size, eagers_error = np.abs(ours - right), np.abs(right), np.abs(theirs - right)
            left_out = ~np.isfinite(eagers_error)
            places = []
            for measure in (error, error - relative * size, np.abs(ours - theirs), eagers_error, size):
                measure[left_out] = -np.inf
                # A NaN counts as the largest.
                places.append(measure.argmax())
            places = np.unique(places)
            kept.append((ours[places], theirs[places], right[places]))
    return [Tensor(np.concatenate(parts), _dtype(t)) for parts, t in zip(zip(*kept, strict=True), tensors, strict=True)]


def distance(moved: Value, still: Value) -> float:
    """The largest difference where `still` is finite. Infinite if they have not the same form."""
    if moved is still:
        return 0
    if isinstance(moved, list) and isinstance(still, list):
        pairs = zip(moved, still, strict=False)
        apart = (distance(*pair) for pair in pairs if isinstance(pair[0], torch.Tensor))  # pyright: ignore[reportArgumentType]
        return max(apart, default=0) if len(moved) == len(still) else np.inf
    if not (isinstance(moved, torch.Tensor) and isinstance(still, torch.Tensor)) or moved.shape != still.shape:
        return np.inf
    with np.errstate(invalid="ignore"):
        gaps = (np.fmin(np.abs(a - b), np.inf).max(where=np.isfinite(b), initial=0) for a, b in _chunks(moved, still))
        return float(max(gaps, default=0))


def filled(like: Observed, number: float) -> Observed:
    if isinstance(like, list):
        return [filled(item, number) for item in like]  # pyright: ignore[reportReturnType, reportArgumentType]
    return Tensor(np.full_like(like.array, number), like.dtype) if isinstance(like, Tensor) else like
