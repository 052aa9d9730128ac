"""Pooling. Every sort treats the axes one after another."""

from typing import TYPE_CHECKING

from ...ir.steps import Options
from ..definitions import Array, Ints, called, defined, each, some
from ..op import Draw, Op
from .convolution import kernel_within, windows

if TYPE_CHECKING:
    import jax.numpy as jnp
    import numpy as np


def mixed(x: Array, weights: Array, axis: int) -> Array:
    """Each row of the weights gives one element along the axis."""
    return jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ weights.T, -1, axis)


def largest(x: Array, members: Array, axis: int) -> Array:
    """Each row of the mask gives one element along the axis: the first of the largest that it selects."""
    last = jnp.moveaxis(x, axis, -1)
    winners = jnp.where(members, last[..., None, :], -np.inf).argmax(-1)
    return jnp.moveaxis(jnp.take_along_axis(last, winners, -1), -1, axis)


def covered(cells: Array, length: int) -> Array:
    return (cells[..., None] == np.arange(length)).any(1)


def avg_pool(
    x: Array,
    *,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    for axis, cells in windows(x, kernel_size, stride or kernel_size, padding, (), ceil_mode):
        members, end = covered(cells, x.shape[axis]), x.shape[axis] + (padding[axis] if padding else 0)
        counted = cells < end if count_include_pad else members
        x = mixed(x, members / (1.0 if divisor_override else counted.sum(1, keepdims=True)), axis)
    return x / (divisor_override or 1)


def max_pool(
    x: Array, *, kernel_size: Ints, stride: Ints = (), padding: Ints = (), dilation: Ints = (), ceil_mode: bool = False
) -> Array:
    for axis, cells in reversed(windows(x, kernel_size, stride or kernel_size, padding, dilation, ceil_mode)):
        x = largest(x, covered(cells, x.shape[axis]), axis)
    return x


def lp_pool(x: Array, *, norm_type: int, kernel_size: Ints, stride: Ints = (), ceil_mode: bool = False) -> Array:
    powers = (x * x + 0.5) ** norm_type
    sums = avg_pool(powers, kernel_size=kernel_size, stride=stride, ceil_mode=ceil_mode, divisor_override=1)
    return sums ** (1 / norm_type)


def shares(length: int, count: int) -> Array:
    at, cells = np.arange(count)[:, None], np.arange(length)
    return (cells >= at * length // count) & (cells < -(-(at + 1) * length // count))


def adaptive_avg_pool(x: Array, *, output_size: Ints) -> Array:
    for axis in range(-len(output_size), 0):
        members = shares(x.shape[axis], output_size[axis])
        x = mixed(x, members / members.sum(1, keepdims=True), axis)
    return x


def adaptive_max_pool(x: Array, *, output_size: Ints) -> Array:
    for axis in reversed(range(-len(output_size), 0)):
        x = largest(x, shares(x.shape[axis], output_size[axis]), axis)
    return x


def window(d: Draw, count: int) -> Options:
    return {"kernel_size": kernel_within(d, count), **some(d, stride=[each(d, count, [2, 1, 2, 3])], ceil_mode=[True])}


def padded_window(d: Draw, count: int) -> Options:
    options: Array = window(d, count)
    padding = tuple(size // 2 for size in options["kernel_size"])
    return options | some(d, padding=[padding] * any(padding))


def pools(count: int) -> list[Op]:
    def averaged(d: Draw) -> Options:
        divisors = [3, 2] if count > 1 and d.flag() else []
        return padded_window(d, count) | some(d, count_include_pad=[False], divisor_override=divisors)

    def dilated(d: Draw) -> Options:
        return padded_window(d, count) | some(d, dilation=[each(d, count, [2, 1])])

    def sized(d: Draw) -> Options:
        return {"output_size": each(d, count, [2, 3, 1, 4, 5][: 7 - count])}

    entries = {avg_pool: averaged, max_pool: dilated, adaptive_avg_pool: sized, adaptive_max_pool: sized}
    return [
        defined(
            name,
            f"F.{name}",
            meaning,
            draw,
            {"divisor_override": None} if name == "avg_pool1d" else {},
            ranks=(count + 2, count + 1),
            ties="max" in name,
            lacks="bfloat16 float16" if name == "avg_pool3d" else "",
        )
        for meaning, draw in entries.items()
        for name in [f"{meaning.__name__}{count}d"]
    ]


OPS = [
    *(op for count in (1, 2, 3) for op in pools(count)),
    defined(
        "lp_pool2d",
        called("F.lp_pool2d", "{0} * {0} + 0.5"),
        lp_pool,
        lambda d: {"norm_type": d.one_of([2, 1, 3]), **window(d, 2)},
        ranks=(4, 3),
        # The documentation has a sum, and PyTorch scales up that of a window which overhangs.
        disputed=lambda shape, options: "ceil_mode" in options,
    ),
]
