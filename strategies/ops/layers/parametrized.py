"""A linear layer whose weight is computed from other tensors at each call."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...ir.steps import Options, Shape
from ..definitions import Array, called, defined, some
from ..op import Draw, Module, Op, spell

if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp


def weight_norm(x: Array, direction: Array, length: Array, *, dim: int = 0) -> Array:
    return x @ (length * direction / jnp.sqrt((direction * direction).sum(1 - dim, keepdims=True))).T


def spectral_norm(x: Array, weight: Array, left: Array, right: Array, *, n_power_iterations: int = 1) -> Array:
    fixed = jax.lax.stop_gradient(weight)
    for _ in range(n_power_iterations):
        left[...] = fixed @ right[...] / jnp.linalg.norm(fixed @ right[...])
        right[...] = fixed.T @ left[...] / jnp.linalg.norm(fixed.T @ left[...])
    return x @ (weight / (left[...] @ weight @ right[...])).T


def orthogonal(x: Array, weight: Array, *, orthogonal_map: str = "matrix_exp") -> Array:
    skew, identity = jnp.tril(weight) - jnp.tril(weight).T, jnp.eye(len(weight))
    if orthogonal_map == "cayley":
        return x @ jnp.linalg.solve(identity - skew / 2, identity + skew / 2).T
    # The series of a small enough power, squared up again.
    rotation = identity
    for term in range(8, 0, -1):
        rotation = identity + skew / 1024 @ rotation / term
    return x @ jnp.linalg.matrix_power(rotation, 1024).T


def _draw_weight_norm(d: Draw) -> Options:
    shape, options = (d.size(), d.shape[-1]), some(d, dim=[1])
    d.state(shape, "parameter")
    d.state((1, shape[1]) if options else (shape[0], 1), "parameter")
    return options


def _draw_spectral_norm(d: Draw) -> Options:
    shape = (d.size(), d.shape[-1])
    d.state(shape, "parameter")
    for length in shape:
        d.state((length,), "buffer")
    return some(d, n_power_iterations=[2])


def _draw_orthogonal(d: Draw) -> Options:
    d.state(d.shape[-1:] * 2, "parameter")
    return some(d, orthogonal_map=["cayley"])


def parametrized(
    name: str,
    function: str,
    meaning: Callable[..., Any],
    draw: Callable[[Draw], Options],
    attributes: list[str],
    buffers: int = 0,
    always: Options | None = None,
    **more: Any,
) -> Op:
    def construct(shapes: list[Shape], options: Options) -> str:
        layer = f"torch.nn.Linear({shapes[0][1]}, {shapes[0][0]}, bias=False)"
        return spell(called(f"torch.nn.utils.{function}", layer), [], {**options, **(always or {})})

    def torch(x: str, *state: str, module: str = "module", **_: object) -> str:
        return f"{module}({x})"

    outside = {"forward", "backward", *["checkpoint"] * bool(buffers)}
    made = Module(construct, lambda _: attributes, buffers)
    return defined(name, torch, meaning, draw, module=made, fits=outside.isdisjoint, min_rank=1, **more)


_OF = "parametrizations.weight."
OPS = [
    parametrized(
        "nn_weight_norm",
        "parametrizations.weight_norm",
        weight_norm,
        _draw_weight_norm,
        [f"{_OF}original1", f"{_OF}original0"],
        lacks="transform",
    ),
    # The older form, which a forward pre-hook computes.
    parametrized(
        "nn_hooked_weight_norm",
        "weight_norm",
        weight_norm,
        _draw_weight_norm,
        ["weight_v", "weight_g"],
        lacks="transform",
    ),
    parametrized(
        "nn_spectral_norm",
        "parametrizations.spectral_norm",
        spectral_norm,
        _draw_spectral_norm,
        [f"{_OF}original", f"{_OF}0._u", f"{_OF}0._v"],
        buffers=2,
        stops_gradient=True,
        lacks="autocast",
    ),
    parametrized(
        "nn_orthogonal",
        "parametrizations.orthogonal",
        orthogonal,
        _draw_orthogonal,
        [f"{_OF}original"],
        always={"use_trivialization": False},
        accepts=lambda tensor: tensor.dim() > 0 and tensor.shape[-1] <= 8,
        lacks="bfloat16 float16 autocast",
    ),
]
