"""Ops that move elements into new memory: indexing, scatters, joins and padding."""

import math
from typing import Any, Literal, cast

from ...ir.steps import Options
from ..op import Draw, Op, along_dim, resized, subscript


def positions(d: Draw, dim: int, count: int) -> tuple[int, ...]:
    return tuple(d.integer(0, d.shape[dim] - 1) for _ in range(count))


def indices(d: Draw) -> Options:
    dim = d.dim()
    return {"dim": dim, "index": positions(d, dim, d.size())}


def indices_and_source(d: Draw) -> Options:
    dim = d.dim()
    rest = resized(d.shape, dim, 0)
    source = d.operand(
        resized(d.shape, dim, d.size()), or_any=lambda shape: len(shape) == d.rank and resized(shape, dim, 0) == rest
    )
    return {"dim": dim, "index": positions(d, dim, source[dim])}


def index_per_row(d: Draw) -> Options:
    return {"index": d.integers(d.shape[-2], d.shape[-1])}


def neighbour(d: Draw) -> Options:
    dim = d.dim()
    rest = resized(d.shape, dim, 0)
    d.operand(d.shape, or_any=lambda shape: len(shape) == d.rank and resized(shape, dim, 0) == rest)
    return {"dim": dim}


def twin(d: Draw) -> Options:
    d.operand(d.shape)
    return {"dim": d.integer(0, d.rank)}


def one_slice(d: Draw) -> Options:
    dim = d.dim()
    d.operand(tuple(size for axis, size in enumerate(d.shape) if axis != dim % d.rank))
    return {"dim": dim, "at": d.integer(0, d.shape[dim] - 1)}


def distinct_indices(d: Draw) -> Options:
    dim = d.dim()
    free = list(range(d.shape[dim]))
    index = tuple(free.pop(d.integer(0, len(free) - 1)) for _ in range(d.integer(1, min(3, len(free)))))
    return {"dim": dim, "index": index}


def distinct_indices_and_source(d: Draw, or_scalar: bool = False) -> Options:
    options: Any = distinct_indices(d)
    d.operand(resized(d.shape, options["dim"], len(options["index"])), or_any=lambda shape: or_scalar and shape == ())
    return options


def row_indices_and_source(d: Draw) -> Options:
    d.operand((*d.shape[:-1], 1))
    return index_per_row(d)


def leading_slice(d: Draw) -> Options:
    dim, stride = d.dim(), d.one_of([1, 2])
    start = d.integer(0, d.shape[dim] - 1)
    d.operand(resized(d.shape, dim, len(range(start, d.shape[dim], stride))))
    return {"dim": dim, "start": start, "stride": stride}


def main_diagonal(d: Draw) -> None:
    d.operand((*d.shape[2:], min(d.shape[:2])))


def row_index(x: str, index: tuple[int, ...]) -> str:
    return f"{index_tensor(x, index)}.expand({x}.shape[:-1])[..., None]"


def scatter(name: str, jax_update: str, kind: Literal["pure", "write"] = "pure") -> Op:
    def jax(x: str, source: str, index: tuple[int, ...]) -> str:
        return f"{x}.at[..., jnp.arange({x}.shape[-2]), jnp.array({list(index)}, int)].{jax_update}({source}[..., 0])"

    def torch(x: str, source: str, index: tuple[int, ...]) -> str:
        return f"{x}.{name}(-1, {row_index(x, index)}, {source})"

    return Op(name, torch, jax, row_indices_and_source, kind, min_rank=2, exact=True, lacks="autocast dtensor")


def index_copy(name: str, kind: Literal["pure", "write"] = "pure") -> Op:
    def torch(x: str, source: str, dim: int, index: tuple[int, ...]) -> str:
        return f"{x}.{name}({dim}, {index_tensor(x, index)}, {source})"

    return Op(
        name, torch, jax_index_set, distinct_indices_and_source, kind, min_rank=1, exact=True, lacks="autocast dtensor"
    )


def index_fill(name: str, kind: Literal["pure", "write"] = "pure") -> Op:
    return Op(
        name,
        lambda x, dim, index, value: f"{x}.{name}({dim}, {index_tensor(x, index)}, {value})",
        lambda x, dim, index, value: jax_index_set(x, str(value), dim, index),
        lambda d: {**distinct_indices(d), "value": d.scalar()},
        kind,
        min_rank=1,
        exact=True,
        lacks="dtensor",
    )


def index_tensor(x: str, index: tuple[int, ...]) -> str:
    return f"torch.tensor({list(index)}, device={x}.device)"


def jax_take(x: str, dim: int, index: tuple[int, ...]) -> str:
    return subscript(x, dim, f"jnp.array({list(index)}, int)")


def jax_index_add(x: str, source: str, dim: int, index: tuple[int, ...]) -> str:
    return f"{jax_take(f'{x}.at', dim, index)}.add({source})"


def jax_index_set(x: str, source: str, dim: int, index: tuple[int, ...]) -> str:
    return f"{jax_take(f'{x}.at', dim, index)}.set({source})"


def by_order(name: str, torch: str, jax: str) -> Op:
    """Its indices are computed from its second operand."""

    def draw(d: Draw) -> Options:
        d.operand(d.shape)
        return {"dim": d.dim()}

    return Op(name, torch, jax, draw, min_rank=1, ties=True)


def buckets(d: Draw) -> Options:
    d.operand((d.size(),), or_any=lambda shape: len(shape) < 3)
    return {"shift": d.integer(0, 1)}


def pairs(d: Draw, least_stride: int) -> Options:
    """Rows of two neighbouring elements."""
    count, stride = math.prod(d.shape), d.integer(least_stride, 3)
    offset = d.integer(0, min(count - 2, 2))
    return {"rows": min((count - offset - 2) // max(stride, 1) + 1, 3), "stride": stride, "offset": offset}


def pairs_and_source(d: Draw) -> Options:
    options = pairs(d, least_stride=2)
    d.operand((cast(int, options["rows"]), 2))
    return options


_PAIRS = "{offset} + {stride} * np.arange({rows})[:, None] + np.arange(2)"
OPS = [
    Op("flip", "{0}.flip({dim})", "jnp.flip({0}, {dim})", along_dim, min_rank=1, exact=True),
    Op(
        "index",
        lambda x, dim, index: subscript(x, dim, str(list(index))),
        jax_take,
        indices,
        min_rank=1,
        exact=True,
        lacks="torchscript",
    ),
    Op(
        "index_select",
        lambda x, dim, index: f"{x}.index_select({dim}, {index_tensor(x, index)})",
        jax_take,
        indices,
        min_rank=1,
        exact=True,
    ),
    Op(
        "gather",
        lambda x, index: f"{x}.gather(-1, {row_index(x, index)})",
        lambda x, index: f"{x}[..., jnp.arange({x}.shape[-2]), jnp.array({list(index)}, int)][..., None]",
        index_per_row,
        min_rank=2,
        exact=True,
    ),
    Op(
        "index_add",
        lambda x, source, dim, index: f"{x}.index_add({dim}, {index_tensor(x, index)}, {source})",
        jax_index_add,
        indices_and_source,
        min_rank=1,
        exact=True,
        lacks="autocast",
    ),
    Op(
        "select_scatter",
        "{0}.select_scatter({1}, {dim}, {at})",
        lambda x, source, dim, at: f"{subscript(f'{x}.at', dim, str(at))}.set({source})",
        one_slice,
        min_rank=1,
        exact=True,
        lacks="autocast",
    ),
    Op(
        "slice_scatter",
        "{0}.slice_scatter({1}, {dim}, {start}, step={stride})",
        lambda x, source, dim, start, stride: f"{subscript(f'{x}.at', dim, f'{start}::{stride}')}.set({source})",
        leading_slice,
        min_rank=1,
        exact=True,
        lacks="autocast",
    ),
    Op(
        "diagonal_scatter",
        "{0}.diagonal_scatter({1})",
        "{0}.at[jnp.diag_indices({1}.shape[-1])].set(jnp.moveaxis({1}, -1, 0))",
        main_diagonal,
        min_rank=2,
        exact=True,
        lacks="autocast",
    ),
    by_order(
        "gather_by_order",
        "{0}.gather({dim}, {1}.argsort(dim={dim}, stable=True))",
        "jnp.take_along_axis({0}, jnp.argsort({1}, {dim}), {dim})",
    ),
    by_order(
        "scatter_by_order",
        "torch.zeros_like({0}).scatter({dim}, {1}.argsort(dim={dim}, stable=True), {0})",
        "jnp.take_along_axis({0}, jnp.argsort(jnp.argsort({1}, {dim}), {dim}), {dim})",
    ),
    by_order(
        "take_at_argmax",
        "{0}.take_along_dim({1}.argmax({dim}, keepdim=True), {dim})",
        "jnp.take_along_axis({0}, {1}.argmax({dim}, keepdims=True), {dim})",
    ),
    # As a mixture of experts routes its tokens. Several may have one index, and a negative one counts from the end.
    Op(
        "index_by_bucket",
        "{0}[(3 * {1}).long() % {0}.shape[0] - {shift} * {0}.shape[0]]",
        "{0}[(3 * {1}).astype(int) % {0}.shape[0]]",
        buckets,
        min_rank=1,
        ties=True,
    ),
    # These two address the memory, so they get a new vector, whose layout no compiler can choose.
    Op(
        "as_strided_copy",
        "torch.as_strided_copy(-{0}.flatten(), ({rows}, 2), ({stride}, 1), {offset})",
        "-{0}.ravel()[" + _PAIRS + "]",
        lambda d: pairs(d, least_stride=0),
        exact=True,
    ),
    Op(
        "as_strided_scatter",
        "torch.as_strided_scatter(-{0}.flatten(), {1}, ({rows}, 2), ({stride}, 1), {offset})",
        "(-{0}.ravel()).at[" + _PAIRS + "].set({1})",
        pairs_and_source,
        exact=True,
        undefined=lambda _, options: options["stride"] in (0, 1),
        lacks="autocast",
    ),
    scatter("scatter", "set"),
    scatter("scatter_add", "add"),
    index_copy("index_copy"),
    index_fill("index_fill"),
    Op("cat", "torch.cat([{0}, {1}], {dim})", "jnp.concatenate([{0}, {1}], {dim})", neighbour, min_rank=1, exact=True),
    Op("stack", "torch.stack([{0}, {1}], {dim})", "jnp.stack([{0}, {1}], {dim})", twin, exact=True),
    Op(
        "roll",
        "{0}.roll({shift}, {dim})",
        "jnp.roll({0}, {shift}, {dim})",
        lambda d: {"shift": d.one_of([1, -1, 2, 7]), "dim": d.dim()},
        min_rank=1,
        exact=True,
    ),
    Op(
        "pad",
        "F.pad({0}, ({before}, {after}), value={value})",
        "jax.lax.pad({0}, float({value}), [(0, 0, 0)] * ({0}.ndim - 1) + [({before}, {after}, 0)])",
        lambda d: {"before": d.one_of([1, 0, 2, -1]), "after": d.one_of([0, 1, -1]), "value": d.scalar()},
        min_rank=1,
        exact=True,
        lacks="torchscript",
    ),
    Op("tril", "{0}.tril({k})", "jnp.tril({0}, {k})", lambda d: {"k": d.one_of([0, 1, -1])}, min_rank=2, exact=True),
    Op("tile", "{0}.tile(2)", "jnp.tile({0}, 2)", min_rank=1, exact=True),
    Op(
        "repeat",
        "{0}.repeat({copies}, *[1] * {0}.dim())",
        "jnp.stack([{0}] * {copies})",
        lambda d: {"copies": d.one_of([2, 1, 3])},
        exact=True,
        lacks="torchscript",
    ),
]
