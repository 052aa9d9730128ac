"""Elementwise ops. Those with a limited domain are applied to `x * x + 1` or the like, which is inside it."""

from ...ir.steps import Options
from ..op import Draw, Op, by_form, form_among, with_scalar


def binary(d: Draw) -> None:
    d.broadcastable()


def ternary(d: Draw) -> None:
    d.broadcastable(grow=False)
    d.broadcastable(grow=False)


def scaled_binary(d: Draw) -> Options:
    d.broadcastable()
    return {"value": d.scalar()}


def scaled_ternary(d: Draw) -> Options:
    ternary(d)
    return {"value": d.scalar()}


def bounds(d: Draw) -> Options:
    # No datum lands on these: PyTorch's gradient at a bound differs between releases.
    return {"low": d.one_of([-0.7003, -1.4003, 0.2003]), "high": d.one_of([0.9003, 1.6003])}


def with_python_scalar(d: Draw) -> Options:
    d.python_scalar()
    return {"reflected": True} if d.flag() else {}


def scalar_op(name: str, sign: str) -> Op:
    """A number that the caller passes, on either side."""

    def spelling(x: str, scalar: str, reflected: bool = False) -> str:
        return f"{scalar} {sign} {x}" if reflected else f"{x} {sign} {scalar}"

    return Op(name, spelling, spelling, with_python_scalar, exact=True, takes="scalar", lacks="torchscript")


_NEUTRAL = {
    "times_one": "{0} * 1",
    "plus_zero": "{0} + 0",
    "minus_zero": "{0} - 0",
    "over_one": "{0} / 1",
    "power_one": "{0} ** 1",
    "times_ones": "{0} * torch.ones_like({0})",
    "plus_zeros": "{0} + torch.zeros_like({0})",
}

OPS = [
    Op("scale", "{0} * {value}", "{0} * {value}", with_scalar, exact=True),
    Op("shift", "{0} + {value}", "{0} + {value}", with_scalar, exact=True),
    Op("neg", "-{0}", "-{0}", exact=True),
    Op("clone", "{0}.clone()", "{0}", exact=True),
    Op("neutral", by_form(_NEUTRAL), "{0}", form_among(_NEUTRAL), exact=True),
    Op("subtracted_from", "{value} - {0}", "{value} - {0}", with_scalar, exact=True),
    scalar_op("times_scalar", "*"),
    scalar_op("plus_scalar", "+"),
    scalar_op("minus_scalar", "-"),
    Op("add", "{0} + {1}", "{0} + {1}", binary, exact=True),
    Op("mul", "{0} * {1}", "{0} * {1}", binary, exact=True),
    Op("sub", "{0} - {1}", "{0} - {1}", binary, exact=True),
    Op("add_scaled", "torch.add({0}, {1}, alpha={value})", "{0} + {value} * {1}", scaled_binary, exact=True),
    Op("div", "{0} / ({1} * {1} + 1)", "{0} / ({1} * {1} + 1)", binary),
    Op("square", "{0}.square()", "{0} * {0}", exact=True),
    Op("pow", "{0} ** {power}", "{0} ** {power}", lambda d: {"power": d.one_of([3, 2, 4])}),
    Op("sin", "{0}.sin()", "jnp.sin({0})"),
    Op("cos", "{0}.cos()", "jnp.cos({0})"),
    Op("atan", "{0}.atan()", "jnp.arctan({0})"),
    Op("tanh", "{0}.tanh()", "jnp.tanh({0})"),
    Op("sigmoid", "{0}.sigmoid()", "jax.nn.sigmoid({0})"),
    Op("exp", "{0}.exp()", "jnp.exp({0})"),
    Op("expm1", "{0}.expm1()", "jnp.expm1({0})"),
    Op("erf", "{0}.erf()", "jax.lax.erf({0})"),
    Op("log", "({0} * {0} + 0.5).log()", "jnp.log({0} * {0} + 0.5)"),
    Op("log1p", "({0} * {0}).log1p()", "jnp.log1p({0} * {0})"),
    Op("sqrt", "({0} * {0} + 1).sqrt()", "jnp.sqrt({0} * {0} + 1)"),
    Op("rsqrt", "({0} * {0} + 1).rsqrt()", "jax.lax.rsqrt({0} * {0} + 1)"),
    Op("reciprocal", "({0} * {0} + 1).reciprocal()", "1 / ({0} * {0} + 1)"),
    # At 0, PyTorch's slope is 0 for abs and relu, and the negative side's for leaky_relu.
    Op("abs", "{0}.abs()", "{0} * jnp.sign({0})", exact=True),
    Op("relu", "{0}.relu()", "jnp.where({0} > 0, {0}, 0.0)", exact=True),
    Op(
        "leaky_relu",
        "F.leaky_relu({0}, {slope})",
        "jnp.where({0} > 0, {0}, {slope} * {0})",
        lambda d: {"slope": d.one_of([0.01, 0.2])},
        lacks="jagged",
    ),
    Op("elu", "F.elu({0}, {alpha})", "jax.nn.elu({0}, {alpha})", lambda d: {"alpha": d.one_of([1.0, 0.5])}),
    Op(
        "gelu",
        "F.gelu({0}, approximate={approximate})",
        "jax.nn.gelu({0}, approximate={approximate} == 'tanh')",
        lambda d: {"approximate": d.one_of(["none", "tanh"])},
    ),
    Op("silu", "F.silu({0})", "jax.nn.silu({0})"),
    Op(
        "softplus",
        "F.softplus({0}, {beta})",
        "jnp.where({beta} * {0} > 20, {0}, jax.nn.softplus({beta} * {0}) / {beta})",
        lambda d: {"beta": d.one_of([1.0, 2.0])},
    ),
    Op("clamp", "{0}.clamp({low}, {high})", "jnp.clip({0}, {low}, {high})", bounds),
    Op("maximum", "torch.maximum({0}, {1})", "jnp.maximum({0}, {1})", binary, exact=True, ties=True),
    Op("minimum", "torch.minimum({0}, {1})", "jnp.minimum({0}, {1})", binary, exact=True, ties=True),
    Op("where", "torch.where({0} > 0, {0}, {1})", "jnp.where({0} > 0, {0}, {1})", binary, exact=True),
    Op(
        "masked_fill",
        "{0}.masked_fill({0} < 0, {value})",
        "jnp.where({0} < 0, {value}, {0})",
        with_scalar,
        exact=True,
    ),
    Op("lerp", "torch.lerp({0}, {1}, {2})", "{0} + {2} * ({1} - {0})", ternary, lacks="autocast jagged"),
    Op(
        "addcmul",
        "{0}.addcmul({1}, {2}, value={value})",
        "{0} + {value} * {1} * {2}",
        scaled_ternary,
        exact=True,
        lacks="jagged",
    ),
]
