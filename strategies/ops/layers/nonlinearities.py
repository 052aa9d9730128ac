"""Activation functions. No datum lands on a generated bound, and at 0 each has PyTorch's slope."""

from typing import TYPE_CHECKING

from ...ir.steps import Options
from ..definitions import Array, defined, some
from ..op import Draw, Op, along_dim

if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp


def hardtanh(x: Array, *, min_val: float = -1.0, max_val: float = 1.0) -> Array:
    return jnp.where(x <= min_val, min_val, jnp.where(x >= max_val, max_val, x))


def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return jax.nn.celu(x, alpha)


def softshrink(x: Array, *, lambd: float = 0.5) -> Array:
    return jnp.where(abs(x) > lambd, x - lambd * jnp.sign(x), 0.0)


def hardshrink(x: Array, *, lambd: float = 0.5) -> Array:
    return jnp.where(abs(x) > lambd, x, 0.0)


def softplus(x: Array, *, beta: float = 1.0, threshold: float) -> Array:
    return jnp.where(beta * x > threshold, x, jax.nn.softplus(beta * x) / beta)


def rrelu_eval(x: Array, *, lower: float = 1 / 8, upper: float = 1 / 3) -> Array:
    return jnp.where(x > 0, x, x * (lower + upper) / 2)


def prelu(x: Array, weight: Array) -> Array:
    return jnp.where(x > 0, x, x * weight.reshape([-1] * (x.ndim > 1) + [1] * (x.ndim - 2)))


def slopes(d: Draw) -> None:
    d.operand(d.one_of([d.shape[1:2] or (1,), (1,)]))


def cutoff(d: Draw) -> Options:
    return {"threshold": d.one_of([0.7003, 1.9003]), **some(d, beta=[2.0, 0.5, -1.0])}


OPS = [
    Op("relu6", "F.relu6({0})", "jnp.where({0} <= 0, 0.0, jnp.where({0} >= 6, 6.0, {0}))", ties=True),
    Op("hardswish", "F.hardswish({0})", "jax.nn.hard_swish({0})", ties=True),
    Op("hardsigmoid", "F.hardsigmoid({0})", "jax.nn.hard_sigmoid({0})", ties=True, lacks="create_graph"),
    Op("mish", "F.mish({0})", "jax.nn.mish({0})"),
    Op("selu", "F.selu({0})", "jax.nn.selu({0})"),
    Op("softsign", "F.softsign({0})", "jax.nn.soft_sign({0})"),
    Op("tanhshrink", "F.tanhshrink({0})", "{0} - jnp.tanh({0})"),
    Op("logsigmoid", "F.logsigmoid({0})", "jax.nn.log_sigmoid({0})"),
    Op("glu", "F.glu({0}, {dim})", "jax.nn.glu({0}, {dim})", along_dim, min_rank=1),
    Op("softmin", "F.softmin({0}, {dim})", "jax.nn.softmax(-{0}, {dim})", along_dim, min_rank=1),
    Op(
        "threshold",
        "F.threshold({0}, {threshold}, {value})",
        "jnp.where({0} > {threshold}, {0}, {value})",
        lambda d: {"threshold": d.one_of([0.3003, -0.7003]), "value": d.scalar()},
        lacks="torchscript",
    ),
    defined(
        "hardtanh",
        "F.hardtanh",
        hardtanh,
        lambda d: some(d, min_val=[-0.4003, 0], max_val=[1.6003]),
        ties=True,
        lacks="torchscript",
    ),
    defined("celu", "F.celu", celu, lambda d: some(d, alpha=[0.5, 2.0])),
    defined("softshrink", "F.softshrink", softshrink, lambda d: some(d, lambd=[0.2003, 1.1003])),
    defined("hardshrink", "F.hardshrink", hardshrink, lambda d: some(d, lambd=[0.2003, 1.1003])),
    defined("softplus_cutoff", "F.softplus", softplus, cutoff),
    defined("rrelu_eval", "F.rrelu", rrelu_eval, lambda d: some(d, lower=[0.01, 0.3], upper=[0.9]), lacks="vmap"),
    defined("prelu", "F.prelu", prelu, slopes),
]
