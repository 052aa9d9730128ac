"""Recurrent layers."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...ir.steps import Option, Options, Shape
from ..definitions import Array, called, defined, some
from ..op import Draw, Module, Op, spell
from .modules import linear, parameters

if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# The compiler unrolls them.
_LONGEST = 7


def next_state(cell: str, new: Array, old: Array, hidden: Array, memory: Array) -> tuple[Array, Array]:
    """`new` and `old` are the projections of the input and of the hidden state."""
    if cell == "LSTM":
        enter, forget, value, leave = jnp.split(new + old, 4, -1)
        memory = jax.nn.sigmoid(forget) * memory + jax.nn.sigmoid(enter) * jnp.tanh(value)
        return jax.nn.sigmoid(leave) * jnp.tanh(memory), memory
    if cell == "GRU":
        new, old = jnp.split(new, 3, -1), jnp.split(old, 3, -1)
        reset, update = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
        return (1 - update) * jnp.tanh(new[2] + reset * old[2]) + update * hidden, memory
    return jnp.tanh(new + old) if cell == "tanh" else jnp.where(new + old > 0, new + old, 0.0), memory


def recurrent(
    x: Array,
    *state: Array,
    cell: str,
    num_layers: int = 1,
    bidirectional: bool = False,
    batch_first: bool = False,
    nonlinearity: str = "tanh",
    final: bool = False,
) -> Array:
    directions, time = 1 + bidirectional, int(batch_first and x.ndim == 3)
    count = 2 * directions * num_layers
    weights, biases = state[:count], state[count:] or [None] * count
    x, finals = jnp.moveaxis(x, time, 0), []
    for layer in range(num_layers):
        outputs = []
        for direction in range(directions):
            at = 2 * (layer * directions + direction)

            def step(carried: Any, item: Array, at: int = at) -> Any:
                new, old = linear(item, weights[at], biases[at]), linear(carried[0], weights[at + 1], biases[at + 1])
                carried = next_state(nonlinearity if cell == "RNN" else cell, new, old, *carried)
                return carried, carried[0]

            zeros = jnp.zeros((*x.shape[1:-1], weights[at + 1].shape[1]))
            last, output = jax.lax.scan(step, (zeros, zeros), x, reverse=bool(direction))
            finals.append(last[cell == "LSTM"])
            outputs.append(output)
        x = jnp.concatenate(outputs, -1)
    return jnp.stack(finals) if final else jnp.moveaxis(x, 0, time)


def _suffixes(num_layers: Any = 1, bidirectional: Any = False, **_: Option) -> list[str]:
    if num_layers not in (1, 2):
        raise ValueError("it has one layer or two")
    return [f"l{layer}{way}" for layer in range(num_layers) for way in ("", "_reverse")[: 1 + bool(bidirectional)]]


def _attributes(options: Options) -> list[str]:
    return [f"{kind}_{of}_{end}" for kind in ("weight", "bias") for end in _suffixes(**options) for of in ("ih", "hh")]


def _drawing(name: str) -> Callable[[Draw], Options]:
    def draw(d: Draw) -> Options:
        options = some(d, num_layers=[2] * d.flag(), bidirectional=[True], batch_first=[True], final=[True])
        options |= some(d, nonlinearity=["relu"] * (name == "RNN"))
        hidden, weights = d.one_of([2, 3, 1]), []
        for end in _suffixes(**options):
            width = d.shape[-1] if end.startswith("l0") else hidden * (1 + ("bidirectional" in options))
            weights += [(_GATES[name] * hidden, width), (_GATES[name] * hidden, hidden)]
        parameters(d, weights, [weight[:1] for weight in weights])
        return options

    return draw


def layer(name: str) -> Op:
    def construct(shapes: list[Shape], options: Options) -> str:
        keywords = {key: value for key, value in options.items() if key != "final"}
        keywords |= {"bias": False} if len(shapes) < len(_attributes(options)) else {}
        return spell(called(f"torch.nn.{name}", repr(shapes[0][1]), repr(shapes[1][1])), [], keywords)

    def torch(x: str, *state: str, module: str = "module", final: bool = False, **_: Option) -> str:
        """Its output, or else its last hidden state or for an LSTM its last cell state."""
        return f"{module}({x})" + (("[1][1]" if name == "LSTM" else "[1]") if final else "[0]")

    return defined(
        f"nn_{name.lower()}",
        torch,
        recurrent,
        _drawing(name),
        {"cell": name} if name == "RNN" else {"cell": name, "nonlinearity": "tanh"},
        module=Module(construct, _attributes, buffers=0),
        ranks=(3, 2),
        accepts=lambda tensor: max(tensor.shape[:-1]) <= _LONGEST,
        fits={"forward", "backward"}.isdisjoint,
        # In float32, oneDNN's kernel saves the result.
        freezes=True,
        uses_tf32=True,
        lacks="create_graph autocast transform vmap func_grad",
    )


OPS = [layer(name) for name in _GATES]
