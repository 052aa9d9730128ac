"""Attention: as one op, and written out in the forms that Inductor rewrites into that op, or nearly in them."""

from typing import TYPE_CHECKING

from ...ir.steps import Options
from ..definitions import Array, defined, some
from ..op import Draw

if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    import numpy as np


def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    enable_gqa: bool = False,
) -> Array:
    if enable_gqa:
        k, v = (jnp.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale) + (0 if mask is None else mask)
    scores = jnp.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf) if is_causal else scores
    return jax.nn.softmax(scores, -1) @ v


def written_attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array = None,
    *,
    scale: float,
    multiplied: bool = False,
    permuted: bool = False,
    softmax_dim: int = -1,
) -> Array:
    if permuted:
        q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    scores = q @ k.mT * (scale if multiplied else 1 / scale) + (0 if mask is None else mask)
    return jax.nn.softmax(scores, softmax_dim) @ v


def written_out(
    q: str,
    k: str,
    v: str,
    mask: str = "",
    *,
    scale: float,
    multiplied: bool = False,
    permuted: bool = False,
    softmax_dim: int = -1,
) -> str:
    q, k, v = (f"{x}.permute(0, 2, 1, 3)" if permuted else x for x in (q, k, v))
    scores = f"{q} @ {k}.transpose(-2, -1) {'*' if multiplied else '/'} {scale!r}{mask and f' + {mask}'}"
    return f"({scores}).softmax({softmax_dim!r}) @ {v}"


def fused(d: Draw) -> Options:
    *batch, queries, features = d.shape
    options, keys = some(d, scale=[0.5, 0.3, -1.0], is_causal=[True]), d.one_of([queries, d.size()])
    if batch and batch[-1] > 1 and d.flag():
        batch[-1], options["enable_gqa"] = 1, True
    d.operand((*batch, keys, features))
    d.operand((*batch, keys, d.one_of([features, features, d.size()])))
    if "is_causal" not in options and d.flag():
        d.operand(d.one_of([(queries, keys), (*d.shape[:-1], keys), (1, keys)]))
    return options


def written(d: Draw) -> Options:
    options = {"scale": d.one_of([2.0, 0.5, 3.0]), **some(d, multiplied=[True], softmax_dim=[d.dim()])}
    options |= some(d, permuted=[True] if d.rank == 4 and d.flag() else [])
    d.operand(d.shape)
    d.operand(d.shape)
    if d.integer(0, 2) == 2:
        d.operand((d.shape[1 if "permuted" in options else -2],) * 2)
    return options


OPS = [
    defined("attention", "F.scaled_dot_product_attention", attention, fused, ranks=(4, 4, 3), lacks="create_graph"),
    defined("written_attention", written_out, written_attention, written, ranks=(4, 4, 4, 3)),
]
