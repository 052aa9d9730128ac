"""Sorting, scans, and reductions over several dimensions."""

from typing import TYPE_CHECKING

from ...ir.steps import Options
from ..definitions import Array, Ints, called, defined, some
from ..op import Draw, Op, Spelling, along_dim, spell
from .norms import some_dims

if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    import numpy as np


def sort(x: Array, *, dim: int = -1, descending: bool = False, stable: bool = False) -> Array:
    return jnp.take_along_axis(x, jnp.argsort(x, dim, descending=descending), dim)


def topk(x: Array, *, k: int, dim: int = -1, largest: bool = True) -> Array:
    return jnp.take(sort(x, dim=dim, descending=largest), np.arange(k), dim)


def kthvalue(x: Array, *, k: int, dim: int = -1, keepdim: bool = False) -> Array:
    return jnp.take(sort(x, dim=dim), np.array([k - 1] if keepdim else k - 1), dim)


def median(x: Array, *, dim: int, keepdim: bool = False) -> Array:
    return kthvalue(x, k=(x.shape[dim] + 1) // 2, dim=dim, keepdim=keepdim)


def running_best(x: Array, *, dim: int, sign: int) -> Array:
    """Of equal elements, PyTorch takes the last."""
    x = jnp.moveaxis(x, dim, -1)
    record = sign * x == jax.lax.cummax(jax.lax.stop_gradient(sign * x), x.ndim - 1)
    winners = jax.lax.cummax(record * np.arange(x.shape[-1]), x.ndim - 1)
    return jnp.moveaxis(jnp.take_along_axis(x, winners, -1), -1, dim)


def std(x: Array, *, dim: Ints | None = None, correction: float = 1, keepdim: bool = False) -> Array:
    variance = x.var(dim, ddof=correction, keepdims=keepdim)
    return jnp.where(variance > 0, jnp.where(variance > 0, variance, 1.0) ** 0.5, 0.0)


def var_plus_mean(x: Array, *, dim: Ints | None = None, correction: float = 1, keepdim: bool = False) -> Array:
    return x.var(dim, ddof=correction, keepdims=keepdim) + x.mean(dim, keepdims=keepdim)


def over_dims(x: Array, *, how: str, dim: Ints, keepdim: bool = False) -> Array:
    return getattr(jnp, how)(x, dim, keepdims=keepdim)


def diff(x: Array, *, n: int = 1, dim: int = -1) -> Array:
    return jnp.diff(x, n, dim)


def followed(function: str, form: str) -> Spelling:
    """For a function with several results."""
    return lambda *args, **options: form.format(spell(called(function), args, options))


def ranked(d: Draw, **unusual: list[bool]) -> Options:
    dim = d.dim()
    return {"k": d.integer(1, min(d.shape[dim], 8)), "dim": dim, **some(d, **unusual)}


def moments(d: Draw) -> Options:
    return some(d, dim=[some_dims(d)], correction=[0, 2, 0.5], keepdim=[True])


def ordering(name: str, meaning: Array, draw: Array, **given: int) -> Op:
    return defined(name, followed(f"torch.{name}", "{}.values"), meaning, draw, given, ranks=(1, 2, 3, 4, 5), ties=True)


def several(name: str, function: str) -> Op:
    def draw(d: Draw) -> Options:
        return {"dim": some_dims(d), **some(d, keepdim=[True])}

    return defined(name, f"torch.{function}", over_dims, draw, {"how": function}, min_rank=1, ties=function == "amax")


SORTS = [
    ordering("sort", sort, lambda d: some(d, dim=[d.dim()], descending=[True], stable=[True])),
    ordering("topk", topk, lambda d: ranked(d, largest=[False])),
    ordering("kthvalue", kthvalue, lambda d: ranked(d, keepdim=[True])),
    ordering("median", median, lambda d: {"dim": d.dim(), **some(d, keepdim=[True])}),
    ordering("cummax", running_best, along_dim, sign=1),
    ordering("cummin", running_best, along_dim, sign=-1),
]
OPS = [
    Op("cumprod", "{0}.cumprod({dim})", "{0}.cumprod({dim})", along_dim, min_rank=1),
    Op("logcumsumexp", "{0}.logcumsumexp({dim})", "jnp.log(jnp.exp({0}).cumsum({dim}))", along_dim, min_rank=1),
    Op("trace", "{0}.trace()", "jnp.trace({0})", ranks=(2,), exact=True),
    defined("diff", "torch.diff", diff, lambda d: some(d, n=[2], dim=[d.dim()]), min_rank=1, exact=True),
    defined("std", "torch.std", std, moments, min_rank=1),
    defined("var_mean", followed("torch.var_mean", "torch.add(*{})"), var_plus_mean, moments, min_rank=1),
    several("sum_dims", "sum"),
    several("mean_dims", "mean"),
    several("amax_dims", "amax"),
    several("nansum", "nansum"),
    several("nanmean", "nanmean"),
]
