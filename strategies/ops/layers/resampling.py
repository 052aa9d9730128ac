"""Interpolation, sampling on a grid, and shuffles of pixels."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...ir.steps import Options, Shape
from ..definitions import Array, Ints, called, defined, each, some
from ..op import Draw, Op, spell
from .pooling import mixed, shares

if TYPE_CHECKING:
    import jax.numpy as jnp


def cubic(distance: Array) -> Array:
    t = abs(distance)
    return jnp.where(t <= 1, (1.25 * t - 2.25) * t * t + 1, ((3.75 - 0.75 * t) * t - 6) * t + 3)


def resampling_weights(mode: str, length: int, count: int, step: float, align_corners: bool, antialias: bool) -> Array:
    at, cells = np.arange(count)[:, None], np.arange(length)
    source = at * (length - 1) / max(count - 1, 1) if align_corners else (at + 0.5) * step - 0.5
    if mode.startswith("nearest"):
        return 1.0 * (cells == np.minimum(np.floor((at + 0.5 * (mode != "nearest")) * step), length - 1))
    if mode == "bicubic":
        taps = np.floor(source) + np.arange(-1, 3)
        return (cubic(source - taps)[..., None] * (taps.clip(0, length - 1)[..., None] == cells)).sum(1)
    width = max(step, 1) if antialias else 1
    weights = shares(length, count) if mode == "area" else np.maximum(1 - abs(source - cells) / width, 0)
    return weights / weights.sum(1, keepdims=True)


def interpolate(
    x: Array,
    *,
    mode: str,
    size: Ints = (),
    scale_factor: Sequence[float] = (),
    recompute_scale_factor: bool = False,
    align_corners: bool = False,
    antialias: bool = False,
) -> Array:
    for axis in range(2 - x.ndim, 0):
        length = x.shape[axis]
        count = size[axis] if size else int(length * scale_factor[axis])
        step = length / count if size or recompute_scale_factor else 1 / scale_factor[axis]
        x = mixed(x, resampling_weights(mode, length, count, step, align_corners, antialias), axis)
    return x


def grid_sample(
    x: Array, grid: Array, *, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool
) -> Array:
    def inside(at: Array, length: int) -> Array:
        low, span = (0, length - 1) if align_corners else (-0.5, length)
        if padding_mode == "reflection" and span:
            at = low + span - abs((at - low) % (2 * span) - span)
        return at if padding_mode == "zeros" else jnp.clip(at, 0, length - 1)

    def weights(position: Array, length: int) -> Array:
        position, cells = position[..., None] * 0.7 + 0.0103, np.arange(length)
        at = (position + 1) * (length - 1) / 2 if align_corners else ((position + 1) * length - 1) / 2
        if mode == "bicubic":
            taps = jnp.floor(at) + np.arange(-1, 3)
            return (cubic(at - taps)[..., None] * (inside(taps, length)[..., None] == cells)).sum(-2)
        at = inside(at, length)
        return 0 * at + (jnp.round(at) == cells) if mode == "nearest" else jnp.maximum(1 - abs(at - cells), 0)

    return jnp.einsum("nchw,nijh,nijw->ncij", x, weights(grid[..., 1], x.shape[2]), weights(grid[..., 0], x.shape[3]))


def pixel_shuffle(x: Array) -> Array:
    *batch, _, height, width = x.shape
    blocks = jnp.einsum("...ijhw->...hiwj", x.reshape(*batch, -1, 2, 2, height, width))
    return blocks.reshape(*batch, -1, 2 * height, 2 * width)


def pixel_unshuffle(x: Array) -> Array:
    *batch, _, height, width = x.shape
    blocks = jnp.einsum("...hiwj->...ijhw", x.reshape(*batch, -1, height // 2, 2, width // 2, 2))
    return blocks.reshape(*batch, -1, height // 2, width // 2)


def target(d: Draw) -> Options:
    count = d.rank - 2
    if d.integer(0, 2) == 0:
        return {"size": each(d, count, [3, 2, 5, 1, 4, 7])}
    factors = each(d, count, [2.0, 1.5, 0.5, 1.2, 0.7, 1.3, 1.7, 2.4, 1.1, 1.0])
    return {"scale_factor": factors, **(some(d, recompute_scale_factor=[True]) if d.flag() else {})}


def aligned_target(d: Draw) -> Options:
    return target(d) | (some(d, align_corners=[True]) if d.flag() else {})


def _axes(shape: Shape, options: Any) -> list[tuple[int, int, float]]:
    """For each axis its length, its new length, and the distance between two samples."""
    factors = options.get("scale_factor")
    counts = options.get("size") or [int(length * factor) for length, factor in zip(shape[2:], factors, strict=True)]
    exact = not factors or "recompute_scale_factor" in options
    lengths = enumerate(zip(shape[2:], counts, strict=True))
    return [(length, count, length / count if exact else 1 / factors[i]) for i, (length, count) in lengths]


def keeps_a_length(shape: Shape, options: Options) -> bool:
    """Eager copies such an axis, whatever the scale."""
    return any(count == length and step != 1 for length, count, step in _axes(shape, options))


def has_shortcut(shape: Shape, options: Options) -> bool:
    """Whether a length stays or doubles by rounding alone, which eager may take for a scale of exactly 1 or 2."""
    return any(
        count in (length, 2 * length) and step != length / count for length, count, step in _axes(shape, options)
    )


def is_close_call(shape: Shape, options: Options, offset: float) -> bool:
    """Besides eager's shortcuts, rounding may carry a sample over the border of two cells."""
    for _, count, step in _axes(shape, options):
        samples = np.arange(count) + offset
        ways = [samples * step, samples * step + 1e-9, samples.astype("float32") * np.float32(step)]
        if np.ptp(np.floor(ways), axis=0).any():
            return True
    return has_shortcut(shape, options)


def resizing(name: str, mode: str, draw: Callable[[Draw], Options], ranks: tuple[int, ...], **more: Any) -> Op:
    def torch(*args: str, **options: Any) -> str:
        return spell(called("F.interpolate"), args, {**spelled, **options})

    antialias = name == "antialiased"
    spelled: Options = {"mode": mode, "antialias": True} if antialias else {"mode": mode}
    given: Options = {"mode": mode, "antialias": antialias}
    given |= {} if draw is aligned_target else {"align_corners": False}
    return defined(f"interpolate_{name}", torch, interpolate, draw, given, ranks=ranks, **more)


def affine_grid(theta: Array, *, rows: int, columns: int, align_corners: bool) -> Array:
    y, x = (np.linspace(-1, 1, count) * (1 if align_corners else 1 - 1 / count) for count in (rows, columns))
    points = np.stack([*np.meshgrid(x, y), np.ones((rows, columns))], -1)
    return jnp.einsum("hwk,nik->nhwi", points, theta)


def grid(d: Draw) -> Options:
    d.operand((d.shape[0], d.one_of([2, 1, 3]), d.one_of([2, 1, 3]), 2))
    return {"align_corners": d.flag(), **some(d, mode=["nearest", "bicubic"], padding_mode=["border", "reflection"])}


OPS = [
    resizing("nearest", "nearest", target, (4, 3, 4, 5), disputed=functools.partial(is_close_call, offset=0)),
    resizing(
        "nearest_exact", "nearest-exact", target, (4, 3, 4, 5), disputed=functools.partial(is_close_call, offset=0.5)
    ),
    resizing("linear", "linear", aligned_target, (3,), disputed=keeps_a_length),
    resizing("bilinear", "bilinear", aligned_target, (4,), disputed=keeps_a_length, lacks="autocast"),
    resizing("trilinear", "trilinear", aligned_target, (5,), disputed=keeps_a_length),
    resizing("antialiased", "bilinear", target, (4,), disputed=keeps_a_length, lacks="autocast bfloat16 float16"),
    resizing("bicubic", "bicubic", aligned_target, (4,)),
    resizing("area", "area", target, (4, 3)),
    defined("grid_sample", called("F.grid_sample", "{0}", "{1} * 0.7 + 0.0103"), grid_sample, grid, ranks=(4,)),
    defined(
        "affine_grid",
        called("F.affine_grid", "{0}", "[{0}.shape[0], 1, {rows}, {columns}]"),
        affine_grid,
        lambda d: {"rows": d.integer(2, 4), "columns": d.integer(2, 5), "align_corners": d.flag()},
        ranks=(3,),
        suits=(2, 2, 3),
        accepts=lambda x: x.shape[1:] == (2, 3),
        lacks="autocast",
    ),
    defined(
        "pixel_shuffle",
        called("F.pixel_shuffle", "{0}", "2"),
        pixel_shuffle,
        ranks=(4, 3),
        suits=(2, 8, 2, 3),
        accepts=lambda x: x.shape[-3] % 4 == 0,
        exact=True,
    ),
    defined(
        "pixel_unshuffle",
        called("F.pixel_unshuffle", "{0}", "2"),
        pixel_unshuffle,
        ranks=(4, 3),
        suits=(2, 3, 2, 4),
        accepts=lambda x: x.shape[-2] % 2 == x.shape[-1] % 2 == 0,
        exact=True,
    ),
]
