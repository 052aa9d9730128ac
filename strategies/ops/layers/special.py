"""The less common elementwise functions. Each operand is first brought inside the function's domain."""

from ..arithmetic.pointwise import binary, scaled_ternary, ternary
from ..op import Op, with_scalar

_DOMAINS = {
    "any": ("{0}", "{0}"),
    "unit": ("({0}.sin() * 0.9)", "jnp.sin({0}) * 0.9"),
    "large": ("({0} * {0} + 1.5)", "{0} * {0} + 1.5"),
}
_POSITIVE = "{1} * {1} + 0.7003"


def unary(name: str, jax: str, domain: str = "any") -> Op:
    in_torch, in_jax = _DOMAINS[domain]
    return Op(name, f"{in_torch}.{name}()", f"{jax}({in_jax})")


def with_positive(name: str, jax: str) -> Op:
    return Op(name, f"torch.{name}({{0}}, {_POSITIVE})", f"{jax}({{0}}, {_POSITIVE})", binary)


def stepped(name: str) -> Op:
    """Its own gradient is zero, so it scales its operand."""
    return Op(name, f"{{0}} * {{0}}.{name}()", f"{{0}} * jnp.{name}({{0}})")


OPS = [
    unary("tan", "jnp.tan", "unit"),
    unary("asin", "jnp.arcsin", "unit"),
    unary("acos", "jnp.arccos", "unit"),
    unary("atanh", "jnp.arctanh", "unit"),
    unary("erfinv", "jax.lax.erf_inv", "unit"),
    unary("sinh", "jnp.sinh"),
    unary("cosh", "jnp.cosh"),
    unary("asinh", "jnp.arcsinh"),
    unary("exp2", "jnp.exp2"),
    unary("erfc", "jax.lax.erfc"),
    unary("sinc", "jnp.sinc"),
    unary("nan_to_num", "jnp.nan_to_num"),
    unary("acosh", "jnp.arccosh", "large"),
    unary("log2", "jnp.log2", "large"),
    unary("log10", "jnp.log10", "large"),
    unary("lgamma", "jax.lax.lgamma", "large"),
    *map(stepped, ["floor", "round", "sign"]),
    Op("frac", "{0}.frac()", "{0} - jnp.trunc({0})"),
    Op(
        "logit",
        "{0}.logit({eps})",
        "jax.scipy.special.logit(jnp.clip({0}, {eps}, 1 - {eps}))",
        lambda d: {"eps": d.one_of([0.1003, 0.0103])},
    ),
    Op("power_of", "{base} ** {0}", "{base} ** {0}", lambda d: {"base": d.one_of([2, 0.5, 1.7])}),
    Op("rsub", "torch.rsub({0}, {value})", "{value} - {0}", with_scalar, exact=True),
    Op("pow_tensor", f"({_POSITIVE}) ** {{0}}", f"({_POSITIVE}) ** {{0}}", binary),
    with_positive("atan2", "jnp.arctan2"),
    with_positive("hypot", "jnp.hypot"),
    with_positive("fmod", "jnp.fmod"),
    with_positive("remainder", "jnp.remainder"),
    Op("xlogy", f"torch.xlogy({{0}}, {_POSITIVE})", f"{{0}} * jnp.log({_POSITIVE})", binary),
    Op("logaddexp", "torch.logaddexp({0}, {1})", "jnp.logaddexp({0}, {1})", binary),
    Op("copysign", "{0}.copysign({1} + 0.0003)", "{0} * jnp.sign({0}) * jnp.sign({1} + 0.0003) + 0 * {1}", binary),
    # At a tie torch 2.14 shares the gradient, as here, and 2.11 gives it all to the first operand.
    Op("fmax", "torch.fmax({0}, {1})", "jnp.maximum({0}, {1})", binary, ties=True),
    Op(
        "addcdiv",
        "{0}.addcdiv({1}, {2} * {2} + 1, value={value})",
        "{0} + {value} * {1} / ({2} * {2} + 1)",
        scaled_ternary,
    ),
    Op(
        "clamp_between",
        "{0}.clamp({1} - 0.5003, {2} + 0.7003)",
        "jnp.minimum(jnp.maximum({0}, {1} - 0.5003), {2} + 0.7003)",
        ternary,
    ),
]
