"""Ops whose result may share memory with their first operand.

A JAX spelling here is also applied to an array of positions, to find what a write through the view touches.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

from ...ir.steps import Options
from ..op import Draw, Op, Spelling, by_form, form_among, subscript


def view(
    name: str,
    torch: Spelling,
    jax: Spelling,
    draw: Callable[[Draw], Options | None] = lambda _: None,
    min_rank: int = 0,
    otherwise: Literal["copies", "raises"] | None = None,
    **more: Any,
) -> Op:
    return Op(name, torch, jax, draw, "view", min_rank, exact=True, otherwise=otherwise, **more)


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


def piece(d: Draw) -> Options:
    dim = d.dim()
    size = d.integer(1, d.shape[dim])
    return {"dim": dim, "size": size, "at": d.integer(0, (d.shape[dim] - 1) // size)}


def stretch(d: Draw) -> Options:
    dim = d.dim()
    start = d.integer(0, d.shape[dim] - 1)
    return {"dim": dim, "start": start, "size": d.integer(1, d.shape[dim] - start)}


def windows(d: Draw) -> Options:
    dim = d.integer(0, d.rank - 1)
    return {"dim": dim, "size": d.integer(1, d.shape[dim]), "stride": d.one_of([1, 2, 3])}


def jax_unfold(x: str, dim: int, size: int, stride: int) -> str:
    starts = f"jnp.arange(0, {x}.shape[{dim}] - {size - 1}, {stride})"
    return f"jnp.moveaxis({subscript(x, dim, f'{starts}[:, None] + jnp.arange({size})')}, {dim + 1}, -1)"


def geometry(d: Draw) -> Options:
    """Some dimensions of the operand, shortened, each with its own stride or another."""
    dims = [d.integer(0, d.rank - 1) for _ in range(d.one_of([1, 1, 2]))]
    sizes = tuple(d.one_of([min(2, d.shape[dim]), d.shape[dim]]) for dim in dims)
    return {"sizes": sizes, "strides": tuple(d.one_of([d.strides[dim], d.strides[dim], 1, 2]) for dim in dims)}


_ITSELF = {
    "to": "{0}.to({0}.dtype)",
    "type_as": "{0}.type_as({0})",
    "positive": "+{0}",
    "real": "{0}.real",
    "dropout_off": "F.dropout({0}, training=False)",
    "everything": "{0}[...]",
    "expand_as": "{0}.expand_as({0})",
    "broadcast": "torch.broadcast_tensors({0}, {0})[0]",
}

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
        lacks="torchscript",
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
    view("itself", by_form(_ITSELF), "{0}", form_among(_ITSELF), lacks="autocast torchscript"),
    view("same", "{0}", "{0}", fits=lambda inside: "before" in inside),
    view("permute", "{0}.permute(*reversed(range({0}.dim())))", "{0}.T", min_rank=2, lacks="torchscript"),
    view(
        "narrow",
        "{0}.narrow({dim}, {start}, {size})",
        lambda x, dim, start, size: sliced(x, dim, start, start + size, 1),
        stretch,
        min_rank=1,
    ),
    view("unflatten", "{0}.unflatten(-1, (1, -1))", "{0}[..., None, :]", min_rank=1),
    view("unfold", "{0}.unfold({dim}, {size}, {stride})", jax_unfold, windows, min_rank=1, lacks="dtensor"),
    view(
        "split",
        "{0}.split({size}, {dim})[{at}]",
        lambda x, dim, size, at: sliced(x, dim, at * size, (at + 1) * size, 1),
        piece,
        min_rank=1,
        freezes=True,
        lacks="dtensor",
    ),
    view("unbind", "{0}.unbind({dim})[{at}]", selected, position, min_rank=1, freezes=True, lacks="dtensor"),
    view(
        "channels_last",
        "{0}.contiguous(memory_format=torch.channels_last)",
        "{0}",
        min_rank=4,
        otherwise="copies",
        accepts=lambda tensor: tensor.dim() == 4,
    ),
    # What it reads depends on strides, which JAX does not have.
    Op("as_strided", "{0}.as_strided({sizes}, {strides})", None, geometry, "view", 1, exact=True, otherwise="raises"),
]

# These can leave elements out, and so begin at another offset.
PARTIAL = [op for op in OPS if op.name in ("select", "slice", "diagonal", "narrow", "split", "unbind")]

IN_PLACE = [
    view(
        "unsqueeze_",
        "{0}.unsqueeze_({dim})",
        "jnp.expand_dims({0}, {dim})",
        lambda d: {"dim": d.integer(0, d.rank)},
        consumes=True,
    ),
    view("squeeze_", "{0}.squeeze_()", "{0}.squeeze()", consumes=True),
    view(
        "transpose_",
        "{0}.transpose_({first}, {second})",
        "{0}.swapaxes({first}, {second})",
        two_dims,
        min_rank=2,
        consumes=True,
    ),
    view(
        "detach_",
        "{0}.detach_()",
        "jax.lax.stop_gradient({0})",
        accepts=lambda tensor: tensor._base is None,
        consumes=True,
        freezes=True,
        stops_gradient=True,
    ),
]
