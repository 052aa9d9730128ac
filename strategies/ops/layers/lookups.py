"""Embeddings, scatters that reduce, and other ops that read or combine elements by position."""

import math
from typing import TYPE_CHECKING

from ...ir.steps import Options
from ..arithmetic.indexing import indices_and_source
from ..definitions import Array, Ints, called, defined, some
from ..op import Draw, Op, has_short, resized
from ..stateful.views import two_dims

if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    import numpy as np


def embedding(x: Array, *, index: Ints, padding_idx: int | None = None, scale_grad_by_freq: bool = False) -> Array:
    rows = np.array(index, int)
    slope = np.ones(len(rows)) / (np.bincount(rows)[rows] if scale_grad_by_freq else 1)
    slope *= padding_idx is None or rows != padding_idx % len(x)
    fixed = jax.lax.stop_gradient(x[rows])
    return fixed + slope[:, None] * (x[rows] - fixed)


def embedding_bag(x: Array, *, index: Ints, offsets: Ints, mode: str = "mean", padding_idx: int | None = None) -> Array:
    bags = []
    for start, stop in zip(offsets, [*offsets[1:], len(index)], strict=True):
        rows = x[
            np.array([row for row in index[start:stop] if padding_idx is None or row != padding_idx % len(x)], int)
        ]
        if mode == "max" and len(rows):
            rows = jnp.take_along_axis(rows, rows.argmax(0, keepdims=True), 0)
        bags.append(rows.sum(0) / (max(len(rows), 1) if mode == "mean" else 1))
    return jnp.stack(bags)


def scatter_reduce(x: Array, source: Array, *, dim: int, index: Ints, reduce: str, include_self: bool = True) -> Array:
    x, source = jnp.moveaxis(x, dim, 0), jnp.moveaxis(source, dim, 0)
    combine = {"sum": jnp.sum, "mean": jnp.mean, "prod": jnp.prod, "amax": jnp.max, "amin": jnp.min}[reduce]
    for row in set(index):
        parts = [source[at] for at in np.flatnonzero(np.resize(index, len(source)) == row)] + [x[row]] * include_self
        x = x.at[row].set(combine(jnp.stack(parts), 0))
    return jnp.moveaxis(x, 0, dim)


def repeat_interleave(x: Array, *, repeats: int, dim: int | None = None) -> Array:
    return jnp.repeat(x, repeats, dim)


def diag_embed(x: Array, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    length = x.shape[-1]
    square = np.eye(length + abs(offset), k=offset)
    placed = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(max(-offset, 0), max(offset, 0))])[..., None] * square
    return jnp.moveaxis(placed, (-2, -1), (dim1, dim2))


def rows(d: Draw) -> Options:
    return {"index": d.integers(d.size() + 1, d.shape[0]), **some(d, padding_idx=[0, -1])}


def bags(d: Draw) -> Options:
    options: Array = rows(d)
    offsets = (0, *sorted(d.integers(d.integer(0, 2), len(options["index"]))))
    return {**options, "offsets": offsets, **some(d, mode=["sum", "max"])}


def reducing(d: Draw, *ways: str) -> Options:
    return {**indices_and_source(d), "reduce": d.one_of(ways), **some(d, include_self=[False])}


def accumulated_rows(d: Draw) -> Options:
    count = d.size()
    d.operand(d.one_of([resized(d.shape, 0, count), d.shape[1:], ()]))
    return {"index": d.integers(count, d.shape[0])}


def full_source(d: Draw) -> None:
    d.operand(d.shape)


_INDEX = "torch.tensor({index}, device={0}.device)"
_SPREAD = _INDEX + ".expand({1}.movedim({dim}, -1).shape).movedim(-1, {dim})"

OPS = [
    defined(
        "embedding",
        called("F.embedding", _INDEX, "{0}"),
        embedding,
        lambda d: rows(d) | some(d, scale_grad_by_freq=[True]),
        ranks=(2,),
        stops_gradient=True,
    ),
    defined(
        "embedding_bag",
        called("F.embedding_bag", _INDEX, "{0}", "torch.tensor({offsets}, device={0}.device)"),
        embedding_bag,
        bags,
        ranks=(2,),
        ties=True,
    ),
    defined(
        "scatter_reduce",
        called("{0}.scatter_reduce", "{dim}", _SPREAD, "{1}", "{reduce}"),
        scatter_reduce,
        lambda d: reducing(d, "sum", "mean", "prod", "amax", "amin"),
        min_rank=1,
        ties=True,
        lacks="vmap autocast",
    ),
    defined(
        "index_reduce",
        called("{0}.index_reduce", "{dim}", _INDEX, "{1}", "{reduce}"),
        scatter_reduce,
        lambda d: reducing(d, "mean", "prod", "amax", "amin"),
        min_rank=1,
        ties=True,
        lacks="vmap autocast",
    ),
    Op(
        "index_accumulate",
        "{0}.index_put([" + _INDEX + "], {1}, accumulate=True)",
        "{0}.at[np.array({index}, int)].add({1})",
        accumulated_rows,
        min_rank=1,
        exact=True,
        lacks="autocast",
    ),
    Op(
        "take",
        "{0}.take(" + _INDEX + ")",
        "{0}.ravel()[np.array({index}, int)]",
        lambda d: {"index": tuple(at - 1 for at in d.integers(d.size(), math.prod(d.shape) + 1))},
        exact=True,
    ),
    Op(
        "masked_scatter",
        "{0}.masked_scatter({0} > 0, {1})",
        "jnp.where({0} > 0, {1}.ravel()[({0} > 0).cumsum() - 1].reshape({0}.shape), {0})",
        full_source,
        min_rank=1,
        exact=True,
        lacks="autocast",
    ),
    defined(
        "repeat_interleave",
        "torch.repeat_interleave",
        repeat_interleave,
        lambda d: {"repeats": d.one_of([2, 1, 3]), **some(d, dim=[d.dim()])},
        min_rank=1,
        exact=True,
    ),
    defined(
        "diag_embed",
        "torch.diag_embed",
        diag_embed,
        lambda d: some(d, offset=[1, -1], dim1=[0, -1], dim2=[0, -2]),
        min_rank=1,
        accepts=has_short(-1),
        exact=True,
    ),
    Op("triu", "{0}.triu({k})", "jnp.triu({0}, {k})", lambda d: {"k": d.one_of([0, 1, -1])}, min_rank=2, exact=True),
    Op(
        "rot90",
        "{0}.rot90({k}, ({first}, {second}))",
        "jnp.rot90({0}, {k}, ({first}, {second}))",
        lambda d: {"k": d.one_of([1, 2, -1]), **two_dims(d)},
        min_rank=2,
        exact=True,
    ),
]
