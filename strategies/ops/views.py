"""Ops whose result may share memory with their first operand.

A JAX spelling here is also applied to an array of positions, to find what a write through the view touches.
"""

import math
from collections.abc import Callable
from typing import Literal

from ..program import Options
from .op import Draw, Op, Spelling, subscript


def view(
    name: str,
    torch: Spelling,
    jax: Spelling,
    draw: Callable[[Draw], Options | None] = lambda _: None,
    min_rank: int = 0,
    otherwise: Literal["copies", "raises"] | None = None,
) -> Op:
    return Op(name, torch, jax, draw, "view", min_rank, exact=True, otherwise=otherwise)


def two_dims(d: Draw) -> Options:
    first = d.integer(0, d.rank - 1)
    return {"first": first, "second": (first + d.integer(1, d.rank - 1)) % d.rank}


def position(d: Draw) -> Options:
    dim = d.dim()
    return {"dim": dim, "at": d.integer(0, d.shape[dim] - 1)}


def span(d: Draw) -> Options:
    dim = d.dim()
    start = d.integer(0, d.shape[dim] - 1)
    stop = d.one_of([None, d.integer(start + 1, d.shape[dim])])
    return {"dim": dim, "start": start, "stop": stop, "stride": d.one_of([1, 1, 2])}


def sliced(x: str, dim: int, start: int, stop: int | None, stride: int) -> str:
    return subscript(x, dim, f"{start or ''}:{'' if stop is None else stop}" + (f":{stride}" if stride != 1 else ""))


def selected(x: str, dim: int, at: int) -> str:
    return subscript(x, dim, str(at))


def rows(d: Draw) -> Options:
    count = math.prod(d.shape)
    return {"rows": d.one_of([rows for rows in range(1, 7) if count % rows == 0])}


OPS = [
    view("alias", "{0}.view_as({0})", "{0}"),
    view("select", selected, selected, position, min_rank=1),
    view("slice", sliced, sliced, span, min_rank=1),
    view("transpose", "{0}.transpose({first}, {second})", "{0}.swapaxes({first}, {second})", two_dims, min_rank=2),
    view("movedim", "{0}.movedim({first}, {second})", "jnp.moveaxis({0}, {first}, {second})", two_dims, min_rank=2),
    view("unsqueeze", "{0}.unsqueeze({dim})", "jnp.expand_dims({0}, {dim})", lambda d: {"dim": d.integer(0, d.rank)}),
    view("squeeze", "{0}.squeeze()", "{0}.squeeze()"),
    view(
        "expand",
        "{0}.expand({copies}, *{0}.shape)",
        "jnp.broadcast_to({0}, ({copies}, *{0}.shape))",
        lambda d: {"copies": d.size()},
    ),
    view(
        "diagonal",
        "{0}.diagonal({offset}, {first}, {second})",
        "{0}.diagonal({offset}, {first}, {second})",
        lambda d: {**two_dims(d), "offset": d.one_of([0, 1, -1])},
        min_rank=2,
    ),
    view("view", "{0}.view({rows}, -1)", "{0}.reshape({rows}, -1)", rows, otherwise="raises"),
    view("reshape", "{0}.reshape({rows}, -1)", "{0}.reshape({rows}, -1)", rows, otherwise="copies"),
    view("flatten", "{0}.flatten()", "{0}.ravel()", otherwise="copies"),
    view("contiguous", "{0}.contiguous()", "{0}", otherwise="copies"),
    Op("detach", "{0}.detach()", "jax.lax.stop_gradient({0})", kind="view", exact=True, stops_gradient=True),
]
