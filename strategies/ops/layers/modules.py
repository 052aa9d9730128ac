"""Real `nn.Module`s. The caller builds each around inputs of the program, which are its further operands."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ...ir.steps import Option, Options, Shape
from ..definitions import Array, Ints, called, defined, some
from ..op import Draw, Module, Op, spell
from .attention import attention
from .convolution import conv, filters
from .norms import batch_norm, layer_norm
from .padding import pad

if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp


def linear(x: Array, weight: Array, bias: Array = None) -> Array:
    return x @ weight.T + (0 if bias is None else bias)


def conv_module(
    x: Array,
    weight: Array,
    bias: Array = None,
    *,
    stride: Ints = (),
    padding: Any = (),
    dilation: Ints = (),
    groups: int = 1,
    padding_mode: str = "zeros",
) -> Array:
    if padding_mode != "zeros" and padding:
        x, padding = pad(x, mode=padding_mode, pad=[side for side in padding[::-1] for _ in range(2)]), ()
    return conv(x, weight, bias, stride=stride, padding=padding, dilation=dilation, groups=groups)


def layer_norm_module(x: Array, weight: Array, bias: Array = None, *, eps: float = 1e-5) -> Array:
    return layer_norm(x, weight, bias, dims=weight.ndim, eps=eps)


def batch_norm_module(
    x: Array, weight: Array, bias: Array, mean: Array, variance: Array, *, eps: float = 1e-5, momentum: float = 0.1
) -> Array:
    batch, axes = jax.lax.stop_gradient(x), (0, *range(2, x.ndim))
    mean[...] += momentum * (batch.mean(axes) - mean[...])
    variance[...] += momentum * (batch.var(axes, ddof=1) - variance[...])
    return batch_norm(x, weight, bias, training=True, eps=eps)


def gru_cell(x: Array, inputs: Array, states: Array, input_bias: Array = None, state_bias: Array = None) -> Array:
    new, old = jnp.split(linear(x, inputs, input_bias), 3, -1), jnp.split(linear(x, states, state_bias), 3, -1)
    reset, update = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
    return (1 - update) * jnp.tanh(new[2] + reset * old[2]) + update * x


def self_attention(
    x: Array,
    joint: Array,
    out: Array,
    joint_bias: Array = None,
    out_bias: Array = None,
    *,
    num_heads: int,
    batch_first: bool = False,
    add_zero_attn: bool = False,
    need_weights: bool = True,
) -> Array:
    length = 1 if batch_first and x.ndim == 3 else 0
    parts = jnp.split(linear(jnp.moveaxis(x, length, -2), joint, joint_bias), 3, -1)
    q, k, v = (part.reshape(*part.shape[:-1], num_heads, -1).swapaxes(-2, -3) for part in parts)
    if add_zero_attn:
        k, v = (pad(part, mode="constant", pad=(0, 0, 0, 1)) for part in (k, v))
    heads = attention(q, k, v).swapaxes(-2, -3).reshape(parts[0].shape)
    return jnp.moveaxis(linear(heads, out, out_bias), -2, length)


def encoder_layer(
    x: Array,
    *parameters: Array,
    nhead: int,
    activation: str = "relu",
    batch_first: bool = False,
    norm_first: bool = False,
) -> Array:
    weights, biases = parameters[:6], parameters[6:] or [None] * 6

    def attend(x: Array) -> Array:
        return self_attention(x, weights[0], weights[1], biases[0], biases[1], num_heads=nhead, batch_first=batch_first)

    def feed(x: Array) -> Array:
        x = linear(x, weights[2], biases[2])
        return linear(jax.nn.relu(x) if activation == "relu" else jax.nn.gelu(x, False), weights[3], biases[3])

    for block, at in ((attend, 4), (feed, 5)):
        if norm_first:
            x = x + block(layer_norm_module(x, weights[at], biases[at]))
        else:
            x = layer_norm_module(x + block(x), weights[at], biases[at])
    return x


def parameters(d: Draw, weights: list[Shape], biases: list[Shape]) -> None:
    for shape in weights + biases * d.flag():
        d.state(shape, "parameter")


def heads(d: Draw) -> int:
    return d.one_of([count for count in range(1, 5) if d.shape[-1] % count == 0])


def draw_linear(d: Draw) -> None:
    outs = d.one_of([d.shape[-1], d.size()])
    parameters(d, [(outs, d.shape[-1])], [(outs,)])


def draw_conv(d: Draw, count: int) -> Options:
    weight, outs, options = filters(d, count, transposed=False)
    parameters(d, [weight], [(outs,)])
    modes = ["reflect", "replicate", "circular"] * isinstance(options.get("padding"), tuple)
    return options | some(d, padding_mode=modes)


def draw_layer_norm(d: Draw) -> Options:
    shape = d.shape[-d.integer(1, min(d.rank, 2)) :]
    parameters(d, [shape], [shape])
    return some(d, eps=[0.1])


def draw_batch_norm(d: Draw) -> Options:
    parameters(d, [d.shape[1:2]] * 2, [])
    for _ in range(2):
        d.state(d.shape[1:2], "buffer")
    return some(d, eps=[0.1], momentum=[0.5, 1.0])


def draw_cumulative(d: Draw) -> Options:
    return draw_batch_norm(d) | {"momentum": None}


def draw_attention(d: Draw) -> Options:
    width = d.shape[-1]
    parameters(d, [(3 * width, width), (width, width)], [(3 * width,), (width,)])
    return {"num_heads": heads(d), **some(d, batch_first=[True], add_zero_attn=[True], need_weights=[False])}


def draw_encoder(d: Draw) -> Options:
    width, hidden = d.shape[-1], d.size()
    weights = [(3 * width, width), (width, width), (hidden, width), (width, hidden), (width,), (width,)]
    parameters(d, weights, [weight[:1] for weight in weights])
    return {"nhead": heads(d), **some(d, activation=["gelu"], batch_first=[True], norm_first=[True])}


def module(
    name: str,
    meaning: Callable[..., Any],
    draw: Callable[[Draw], Options | None],
    sizes: Callable[..., list[Any]],
    weights: str = "weight",
    biases: str = "bias",
    buffers: str = "",
    call: str = "{module}({0})",
    **more: Any,
) -> Op:
    """`sizes` gives the constructor's first arguments, from the shapes of the weights and the options."""
    always, optional = weights.split(), biases.split()

    def construct(shapes: list[Shape], options: Options) -> str:
        keywords = {key: value for key, value in options.items() if key not in ("need_weights", "nhead")}
        keywords |= {"bias": False} if optional and len(shapes) == len(always) else {}
        return spell(called(f"torch.nn.{name}", *map(repr, sizes(*shapes, **options))), [], keywords)

    def torch(x: str, *state: str, module: str = "module", **options: Option) -> str:
        return call.format(x, module=module, need_weights=repr(options.get("need_weights", True)))

    made = Module(construct, lambda _: (*always, *optional, *buffers.split()), len(buffers.split()))
    outside = {"forward", "backward", *["checkpoint"] * bool(buffers)}
    return defined(f"nn_{name.lower()}", torch, meaning, draw, module=made, fits=outside.isdisjoint, **more)


def _conv_sizes(weight: Shape, *_: Shape, groups: int = 1, **options: Option) -> list[Any]:
    return [weight[1] * groups, weight[0], weight[2:]]


_BATCH_NORM: dict[str, Any] = {
    "weights": "weight bias",
    "biases": "",
    "buffers": "running_mean running_var",
    "sizes": lambda w, *_, **__: [w[0]],
}
_LAYERS = ("self_attn.in_proj_", "self_attn.out_proj.", "linear1.", "linear2.", "norm1.", "norm2.")

OPS = [
    module("Linear", linear, draw_linear, lambda w, *_: [w[1], w[0]], min_rank=1),
    module("Conv1d", conv_module, lambda d: draw_conv(d, 1), _conv_sizes, uses_tf32=True, ranks=(3, 2)),
    module("Conv2d", conv_module, lambda d: draw_conv(d, 2), _conv_sizes, uses_tf32=True, ranks=(4, 3)),
    module("LayerNorm", layer_norm_module, draw_layer_norm, lambda w, *_, **__: [w], min_rank=1),
    module("BatchNorm1d", batch_norm_module, draw_batch_norm, ranks=(2, 3), **_BATCH_NORM),
    module("BatchNorm2d", batch_norm_module, draw_batch_norm, ranks=(4,), **_BATCH_NORM),
    # Its momentum depends on how often it has been called, of which JAX keeps no count.
    replace(
        module("BatchNorm1d", batch_norm_module, draw_cumulative, ranks=(2, 3), **_BATCH_NORM),
        name="nn_batchnorm_cumulative",
        jax=None,
    ),
    module(
        "GRUCell",
        gru_cell,
        lambda d: parameters(d, [(3 * d.shape[-1], d.shape[-1])] * 2, [(3 * d.shape[-1],)] * 2),
        lambda w, *_: [w[1], w[1]],
        "weight_ih weight_hh",
        "bias_ih bias_hh",
        call="{module}({0}, {0})",
        ranks=(2, 1),
    ),
    module(
        "MultiheadAttention",
        self_attention,
        draw_attention,
        lambda w, *_, **__: [w[1]],
        "in_proj_weight out_proj.weight",
        "in_proj_bias out_proj.bias",
        call="{module}({0}, {0}, {0}, need_weights={need_weights})[0]",
        ranks=(3, 2),
        lacks="create_graph",
    ),
    module(
        "TransformerEncoderLayer",
        encoder_layer,
        draw_encoder,
        lambda w, _, hidden, *__, nhead, **___: [w[1], nhead, hidden[0], 0.0],
        " ".join(f"{layer}weight" for layer in _LAYERS),
        " ".join(f"{layer}bias" for layer in _LAYERS),
        ranks=(3, 2),
        lacks="create_graph",
    ),
]
