"""In-place ops. `0 * x` in a JAX spelling keeps the edge that PyTorch's graph has to an overwritten value."""

from ..arithmetic.indexing import (
    distinct_indices_and_source,
    index_copy,
    index_fill,
    index_tensor,
    indices_and_source,
    jax_index_add,
    jax_index_set,
    scatter,
)
from ..op import Draw, Op, subscript, with_scalar


def source(d: Draw) -> None:
    d.broadcastable(grow=False)


OPS = [
    Op("scale_", "{0}.mul_({value})", "{0} * {value}", with_scalar, "write", exact=True),
    Op(
        "times_scalar_",
        "{0}.mul_({1})",
        "{0} * {1}",
        lambda d: d.python_scalar(),
        "write",
        exact=True,
        takes="scalar",
        lacks="torchscript",
    ),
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
        lacks="autocast dtensor",
    ),
    Op(
        "index_put_",
        lambda x, source, dim, index: f"{subscript(x, dim, str(list(index)))} = {source}",
        jax_index_set,
        lambda d: distinct_indices_and_source(d, or_scalar=True),
        "write",
        min_rank=1,
        exact=True,
        lacks="autocast dtensor torchscript",
    ),
    scatter("scatter_", "set", "write"),
    scatter("scatter_add_", "add", "write"),
    index_copy("index_copy_", "write"),
    index_fill("index_fill_", "write"),
]
