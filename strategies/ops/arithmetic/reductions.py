"""Reductions, scans and the normalisations built on them."""

from ...ir.steps import Options
from ..op import Draw, Op, Spelling, along_dim


def reduced_dim(d: Draw) -> Options:
    return {"dim": d.dim(), "keepdim": d.flag()}


def reduction(name: str, jax: str, exact: bool = False, ties: bool = False, lacks: str = "") -> Op:
    def torch_spelling(x: str, dim: int, keepdim: bool) -> str:
        return f"{x}.{name}({dim}, keepdim=True)" if keepdim else f"{x}.{name}({dim})"

    jax_spelling: Spelling = jax + "({0}, {dim}, keepdims={keepdim})"
    return Op(name, torch_spelling, jax_spelling, reduced_dim, min_rank=1, exact=exact, ties=ties, lacks=lacks)


def affine(d: Draw) -> None:
    d.operand(d.shape[-1:])
    d.operand(d.shape[-1:])


OPS = [
    Op("sum_all", "{0}.sum()", "{0}.sum()", exact=True),
    Op("mean_all", "{0}.mean()", "{0}.mean()"),
    reduction("sum", "jnp.sum", exact=True),
    reduction("mean", "jnp.mean"),
    reduction("prod", "jnp.prod", lacks="dtensor"),
    reduction("amax", "jnp.max", ties=True),
    reduction("amin", "jnp.min", ties=True),
    reduction("logsumexp", "jax.nn.logsumexp"),
    Op(
        "max",
        "{0}.max({dim}).values",
        "jnp.take_along_axis({0}, {0}.argmax({dim}, keepdims=True), {dim}).squeeze({dim})",
        along_dim,
        min_rank=1,
        exact=True,
        ties=True,
    ),
    Op(
        "var",
        "{0}.var({dim}, correction={correction})",
        "{0}.var({dim}, ddof={correction})",
        lambda d: {"dim": d.dim(), "correction": d.integer(0, 1)},
        min_rank=1,
    ),
    Op("cumsum", "{0}.cumsum({dim})", "{0}.cumsum({dim})", along_dim, min_rank=1, exact=True),
    Op("softmax", "{0}.softmax({dim})", "jax.nn.softmax({0}, {dim})", along_dim, min_rank=1),
    Op("log_softmax", "{0}.log_softmax({dim})", "jax.nn.log_softmax({0}, {dim})", along_dim, min_rank=1),
    Op(
        "layer_norm",
        "F.layer_norm({0}, {0}.shape[-1:], {1}, {2})",
        "({0} - {0}.mean(-1, keepdims=True)) / jnp.sqrt({0}.var(-1, keepdims=True) + 1e-5) * {1} + {2}",
        affine,
        min_rank=1,
        lacks="autocast",
    ),
]
