"""In-place ops. `0 * x` in a JAX spelling keeps the edge that PyTorch's graph has to an overwritten value."""

from ..program import Options
from .indexing import index_tensor, indices_and_source, jax_index_add, jax_take
from .op import Draw, Op, resized, subscript, with_scalar


def source(d: Draw) -> None:
    d.broadcastable(grow=False)


def distinct_indices_and_source(d: Draw) -> Options:
    dim = d.dim()
    free = list(range(d.shape[dim]))
    index = tuple(free.pop(d.integer(0, len(free) - 1)) for _ in range(d.integer(1, min(3, len(free)))))
    d.operand(resized(d.shape, dim, len(index)), or_any=lambda shape: shape == ())
    return {"dim": dim, "index": index}


OPS = [
    Op("scale_", "{0}.mul_({value})", "{0} * {value}", with_scalar, "write", exact=True),
    Op("add_", "{0}.add_({1})", "{0} + {1}", source, "write", exact=True, shares_memory=True),
    Op("mul_", "{0}.mul_({1})", "{0} * {1}", source, "write", exact=True),
    Op("sub_", "{0}.sub_({1})", "{0} - {1}", source, "write", exact=True, shares_memory=True),
    Op("copy_", "{0}.copy_({1})", "0 * {0} + {1}", source, "write", exact=True, shares_memory=True),
    Op("fill_", "{0}.fill_({value})", "0 * {0} + {value}", with_scalar, "write", exact=True),
    Op("zero_", "{0}.zero_()", "0 * {0}", kind="write", exact=True),
    Op("relu_", "{0}.relu_()", "jnp.where({0} > 0, {0}, 0.0)", kind="write", exact=True),
    Op("sigmoid_", "{0}.sigmoid_()", "jax.nn.sigmoid({0})", kind="write"),
    Op("sin_", "{0}.sin_()", "jnp.sin({0})", kind="write"),
    Op(
        "masked_fill_",
        "{0}.masked_fill_({0} < 0, {value})",
        "jnp.where({0} < 0, {value}, {0})",
        with_scalar,
        "write",
        exact=True,
    ),
    Op(
        "index_add_",
        lambda x, source, dim, index: f"{x}.index_add_({dim}, {index_tensor(x, index)}, {source})",
        jax_index_add,
        indices_and_source,
        "write",
        min_rank=1,
        exact=True,
    ),
    Op(
        "index_put_",
        lambda x, source, dim, index: f"{subscript(x, dim, str(list(index)))} = {source}",
        lambda x, source, dim, index: f"{jax_take(f'{x}.at', dim, index)}.set({source})",
        distinct_indices_and_source,
        "write",
        min_rank=1,
        exact=True,
    ),
]
