"""Convolutions, and the windows that they slide."""

from typing import TYPE_CHECKING

from ...ir.steps import Options
from ..definitions import Array, Ints, defined, each, some
from ..op import Draw, Op

if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    import numpy as np


def convolve(x: Array, weight: Array, bias: Array, pads: list[tuple[int, int]], **how: Array) -> Array:
    batch = x.reshape(-1 if x.size else len(x), *x.shape[1 - weight.ndim :])
    out = jax.lax.conv_general_dilated(batch, weight, padding=pads, **how)
    out = out if bias is None else out + bias.reshape(-1, *[1] * len(pads))
    return out if x.ndim == weight.ndim else out[0]


def conv(
    x: Array,
    weight: Array,
    bias: Array = None,
    *,
    stride: Ints = (),
    padding: Ints | str = (),
    dilation: Ints = (),
    groups: int = 1,
) -> Array:
    ones = [1] * (weight.ndim - 2)
    spans = [step * (size - 1) for step, size in zip(dilation or ones, weight.shape[2:], strict=True)]
    if isinstance(padding, str):
        pads = [(span // 2, span - span // 2) if padding == "same" else (0, 0) for span in spans]
    else:
        pads = [(pad, pad) for pad in padding or [0] * len(ones)]
    how = {"window_strides": stride or ones, "rhs_dilation": dilation or ones, "feature_group_count": groups}
    return convolve(x, weight, bias, pads, **how)


def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array = None,
    *,
    stride: Ints = (),
    padding: Ints = (),
    output_padding: Ints = (),
    dilation: Ints = (),
    groups: int = 1,
) -> Array:
    ones, zeros, kernel = [1] * (weight.ndim - 2), [0] * (weight.ndim - 2), weight.shape[2:]
    swapped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2).reshape(-1, len(weight) // groups, *kernel)
    sides = zip(kernel, dilation or ones, padding or zeros, output_padding or zeros, strict=True)
    pads = [(step * (size - 1) - pad, step * (size - 1) - pad + extra) for size, step, pad, extra in sides]
    how = {"lhs_dilation": stride or ones, "rhs_dilation": dilation or ones, "feature_group_count": groups}
    return convolve(x, jnp.flip(swapped, range(2, weight.ndim)), bias, pads, window_strides=ones, **how)


def windows(
    x: Array, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints = (), ceil_mode: bool = False
) -> list[tuple[int, Array]]:
    """For each of the last axes, the positions that each window covers."""
    found = []
    for axis in range(-len(kernel_size), 0):
        size, step = kernel_size[axis], stride[axis]
        pad, gap = padding[axis] if padding else 0, dilation[axis] if dilation else 1
        count = (x.shape[axis] + 2 * pad - gap * (size - 1) - 1 + (step - 1) * ceil_mode) // step + 1
        count -= ceil_mode and (count - 1) * step >= x.shape[axis] + pad
        found.append((axis, np.arange(count)[:, None] * step - pad + np.arange(size) * gap))
    return found


def im2col(x: Array, *, kernel_size: Ints, stride: Ints = (1, 1), padding: Ints = (), dilation: Ints = ()) -> Array:
    rows, columns = (
        (cells[..., None] == np.arange(x.shape[axis])) * 1.0
        for axis, cells in windows(x, kernel_size, stride, padding, dilation)
    )
    patches = jnp.einsum("...hw,ikh,jlw->...klij", x, rows, columns)
    return patches.reshape(*x.shape[:-3], -1, len(rows) * len(columns))


def kernel_within(d: Draw, count: int) -> tuple[int, ...]:
    # Inductor unrolls a pooling window of up to 25 cells, or in three dimensions 125.
    wide = [5, 6] if count > 1 and min(d.shape[-count:]) >= 8 else []
    wanted = each(d, count, [2, 3, 1, 3, *wide])
    return tuple(min(size, length) for size, length in zip(wanted, d.shape[-count:], strict=True))


def sliding(d: Draw, count: int) -> Options:
    options = some(d, stride=[each(d, count, [2, 2, 3, 1])], padding=[each(d, count, [1, 1, 2, 0])])
    return options | (some(d, dilation=[each(d, count, [2, 2, 1])]) if "padding" in options else {})


def filters(d: Draw, count: int, transposed: bool) -> tuple[tuple[int, ...], int, Options]:
    """The shape of a weight, the number of channels that it gives, and options."""
    channels = d.shape[-count - 1]
    groups = d.one_of([1, *(groups for groups in range(1, channels + 1) if channels % groups == 0)])
    outs, options = groups * d.one_of([2, 1, 3] if groups == 1 else [1, 2]), sliding(d, count)
    options |= {"groups": groups} if groups > 1 else {}
    if transposed and isinstance(stride := options.get("stride"), tuple):
        options |= some(d, output_padding=[tuple(step - 1 for step in stride)])
    if not transposed and "stride" not in options:
        options |= some(d, padding=["same", "same", "valid"])
    leading = (channels, outs // groups) if transposed else (outs, channels // groups)
    return (*leading, *kernel_within(d, count)), outs, options


def convolution(count: int, transposed: bool) -> Op:
    def draw(d: Draw) -> Options:
        weight, outs, options = filters(d, count, transposed)
        d.operand(weight)
        if d.flag():
            d.operand((outs,))
        return options

    name, meaning = (f"conv_transpose{count}d", conv_transpose) if transposed else (f"conv{count}d", conv)
    return defined(name, f"F.{name}", meaning, draw, ranks=(count + 2, count + 1), uses_tf32=True)


OPS = [
    *(convolution(count, transposed) for transposed in (False, True) for count in (1, 2, 3)),
    defined(
        "im2col",
        "F.unfold",
        im2col,
        lambda d: {"kernel_size": kernel_within(d, 2), **sliding(d, 2)},
        ranks=(4, 3),
        exact=True,
    ),
]
