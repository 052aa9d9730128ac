"""Normalisation layers, norms and distances."""

from typing import TYPE_CHECKING

from ...ir.steps import Options, Shape
from ..definitions import Array, Ints, called, defined, some
from ..op import Draw, has_short

if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    import numpy as np


def standardized(x: Array, axes: Ints, eps: float) -> Array:
    return (x - x.mean(tuple(axes), keepdims=True)) / jnp.sqrt(x.var(tuple(axes), keepdims=True) + eps)


def by_channel(x: Array, weight: Array, bias: Array) -> Array:
    shape = (-1, *[1] * (x.ndim - 2))
    return x * (1 if weight is None else weight.reshape(shape)) + (0 if bias is None else bias.reshape(shape))


def batch_norm(x: Array, weight: Array = None, bias: Array = None, *, training: bool, eps: float = 1e-5) -> Array:
    return by_channel(standardized(x, [0, *range(2, x.ndim)], eps), weight, bias)


def batch_norm_eval(x: Array, stats: Array, weight: Array = None, bias: Array = None, *, eps: float = 1e-5) -> Array:
    mean = jax.lax.stop_gradient(stats).reshape(-1, *[1] * (x.ndim - 2))
    return by_channel((x - mean) / jnp.sqrt(mean * mean + 0.5 + eps), weight, bias)


def instance_norm(x: Array, weight: Array = None, bias: Array = None, *, eps: float = 1e-5) -> Array:
    return by_channel(standardized(x, range(2, x.ndim), eps), weight, bias)


def group_norm(x: Array, weight: Array = None, bias: Array = None, *, num_groups: int, eps: float = 1e-5) -> Array:
    return by_channel(standardized(x.reshape(len(x), num_groups, -1), [2], eps).reshape(x.shape), weight, bias)


def layer_norm(x: Array, weight: Array = None, bias: Array = None, *, dims: int, eps: float = 1e-5) -> Array:
    out = standardized(x, range(x.ndim)[-dims:], eps)
    return out * (1 if weight is None else weight) + (0 if bias is None else bias)


def rms_norm(x: Array, weight: Array = None, *, dims: int, eps: float) -> Array:
    out = x / jnp.sqrt((x * x).mean(tuple(range(x.ndim)[-dims:]), keepdims=True) + eps)
    return out * (1 if weight is None else weight)


def local_response_norm(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Array:
    offsets = np.arange(x.shape[1]) - np.arange(x.shape[1])[:, None]
    near = (offsets >= -(size // 2)) & (offsets <= (size - 1) // 2)
    return x / (k + alpha / size * jnp.einsum("nc...,dc->nd...", x * x, near * 1.0)) ** beta


def vector_norm(x: Array, *, ord: float = 2, dim: Ints | int | None = None, keepdim: bool = False) -> Array:
    """At zero PyTorch takes the subgradient 0."""
    total = ((x * jnp.sign(x)) ** ord).sum(dim, keepdims=keepdim)
    return jnp.where(total > 0, jnp.where(total > 0, total, 1.0) ** (1 / ord), 0.0)


def normalize(x: Array, *, p: float = 2, dim: int, eps: float) -> Array:
    return x / jnp.maximum(vector_norm(x, ord=p, dim=dim, keepdim=True), eps)


def cosine_similarity(x: Array, y: Array, *, dim: int, eps: float = 1e-8) -> Array:
    x, y = jnp.broadcast_arrays(x, y)
    return (normalize(x, dim=dim, eps=eps) * normalize(y, dim=dim, eps=eps)).sum(dim)


def pairwise_distance(x: Array, y: Array, *, p: float = 2, eps: float = 1e-6, keepdim: bool = False) -> Array:
    return vector_norm(x - y + eps, ord=p, dim=-1, keepdim=keepdim)


def cdist(x: Array, y: Array, *, p: float = 2) -> Array:
    return vector_norm(x[..., None, :] - y[..., None, :, :], ord=p, dim=-1)


def affine(d: Draw, shape: Shape, most: int = 2) -> Options:
    for _ in range(d.integer(0, most)):
        d.operand(shape)
    return some(d, eps=[0.1, 1e-3])


def running(d: Draw) -> Options:
    d.operand(d.shape[1:2])
    return affine(d, d.shape[1:2])


def groups(d: Draw) -> int:
    return d.one_of([count for count in range(1, min(d.shape[1], 8) + 1) if d.shape[1] % count == 0])


def trailing(d: Draw, most: int = 2) -> Options:
    dims = d.integer(1, d.rank)
    return {"dims": dims, **affine(d, d.shape[-dims:], most)}


def some_dims(d: Draw) -> tuple[int, ...]:
    first = d.dim()
    return (first, *(dim for dim in range(d.rank) if dim != first % d.rank and d.flag()))


def paired(d: Draw, options: Options) -> Options:
    d.broadcastable(grow=False)
    return options


def points(d: Draw) -> Options:
    d.operand((*d.shape[:-2], d.size(), d.shape[-1]))
    return some(d, p=[1.0, 3.0])


_IMAGES = (3, 4, 2, 5)

OPS = [
    defined(
        "batch_norm",
        called("F.batch_norm", "{0}", "None", "None"),
        batch_norm,
        lambda d: {"training": True, **affine(d, d.shape[1:2])},
        ranks=_IMAGES,
        lacks="autocast",
    ),
    defined(
        "batch_norm_eval",
        called("F.batch_norm", "{0}", "{1}.detach()", "{1}.detach().square() + 0.5"),
        batch_norm_eval,
        running,
        ranks=_IMAGES,
        stops_gradient=True,
        lacks="autocast",
    ),
    defined(
        "instance_norm",
        called("F.instance_norm", "{0}", "None", "None"),
        instance_norm,
        lambda d: affine(d, d.shape[1:2]),
        ranks=(3, 4),
        lacks="autocast",
    ),
    defined(
        "group_norm",
        called("F.group_norm", "{0}", "{num_groups}"),
        group_norm,
        lambda d: {"num_groups": groups(d), **affine(d, d.shape[1:2])},
        ranks=_IMAGES,
        lacks="autocast",
    ),
    defined(
        "layer_norm_dims",
        called("F.layer_norm", "{0}", "{0}.shape[-{dims}:]"),
        layer_norm,
        trailing,
        min_rank=1,
        lacks="autocast",
    ),
    defined(
        "rms_norm",
        called("F.rms_norm", "{0}", "{0}.shape[-{dims}:]"),
        rms_norm,
        # Its default depends on the dtype, so the float64 reference would be another function.
        lambda d: {"eps": 1e-5, **trailing(d, 1)},
        min_rank=1,
    ),
    defined(
        "local_response_norm",
        "F.local_response_norm",
        local_response_norm,
        lambda d: {"size": d.integer(1, 4), **some(d, alpha=[0.5, 2.0], beta=[0.5], k=[2.0])},
        ranks=(3, 4),
        accepts=has_short(1),
        lacks="bfloat16 float16",
    ),
    defined(
        "vector_norm",
        "torch.linalg.vector_norm",
        vector_norm,
        lambda d: some(d, ord=[1, 3, 4], dim=[some_dims(d)], keepdim=[True]),
        min_rank=1,
    ),
    defined(
        "normalize",
        "F.normalize",
        normalize,
        lambda d: {"dim": d.dim(), "eps": d.one_of([0.0103, 1.5003]), **some(d, p=[1.0, 3.0])},
        min_rank=1,
    ),
    defined(
        "cosine_similarity",
        "F.cosine_similarity",
        cosine_similarity,
        lambda d: paired(d, {"dim": d.dim(), **some(d, eps=[0.5003])}),
        min_rank=1,
    ),
    defined(
        "pairwise_distance",
        "F.pairwise_distance",
        pairwise_distance,
        lambda d: paired(d, some(d, p=[1.0, 3.0], eps=[0.1003], keepdim=[True])),
        min_rank=1,
    ),
    defined("cdist", "torch.cdist", cdist, points, ranks=(2, 3), lacks="bfloat16 float16"),
]
