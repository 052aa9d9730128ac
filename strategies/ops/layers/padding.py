"""Padding of several dimensions, in each mode. A negative amount cuts."""

from typing import TYPE_CHECKING, Any

from ...ir.steps import Options, Shape
from ..definitions import Array, Ints, called, defined, some
from ..op import Draw, Op

if TYPE_CHECKING:
    import jax.numpy as jnp
    import numpy as np


def pad(x: Array, *, mode: str, pad: Ints, value: float = 0) -> Array:
    for axis, before, after in zip(range(-1, -9, -1), pad[::2], pad[1::2], strict=False):
        length = x.shape[axis]
        cells = np.arange(-before, length + after)
        if mode == "circular":
            # What is cut does not wrap around.
            start, stop = max(-before, 0), length + min(after, 0)
            cells = start + (cells - start) % (stop - start)
        if mode == "reflect":
            cells = length - 1 - abs(length - 1 - abs(cells))
        x = jnp.take(x, cells.clip(0, length - 1), axis)
        if mode == "constant":
            x = jnp.where(((cells >= 0) & (cells < length)).reshape(-1, *[1] * (-axis - 1)), x, value)
    return x


def wraps_twice(shape: Shape, options: Any) -> bool:
    sides = zip(shape[::-1], options["pad"][::2], options["pad"][1::2], strict=False)
    return any(max(before, after) > length + min(before, after, 0) for length, before, after in sides)


def padding(mode: str, ranks: tuple[int, ...]) -> Op:
    def amounts(d: Draw) -> Options:
        count = d.integer(1, d.rank) if mode == "constant" else d.integer(max(d.rank - 2, 1), min(d.rank - 1, 3))
        most = [length - (mode == "reflect") if mode in ("reflect", "circular") else 2 for length in d.shape[::-1]]
        sides = tuple(min(d.one_of([1, 0, 2, 1, -1]), limit) for limit in most[:count] for _ in range(2))
        return {"pad": sides, **some(d, value=[d.scalar()] if mode == "constant" else [])}

    torch = called("F.pad", "{0}", "{pad}", repr(mode))
    return defined(
        f"pad_{mode}",
        torch,
        pad,
        amounts,
        {"mode": mode} if mode == "constant" else {"mode": mode, "value": 0},
        ranks=ranks,
        undefined=wraps_twice if mode == "circular" else None,
        exact=True,
        lacks="torchscript" if mode == "constant" else "",
    )


OPS = [
    padding("constant", (2, 1, 3, 4)),
    *(padding(mode, (3, 2, 4, 5)) for mode in ("reflect", "replicate", "circular")),
]
