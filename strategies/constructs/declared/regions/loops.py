"""Loops and repeated regions. Each has a generated body, and in eager is a loop in Python."""

from collections.abc import Sequence
from typing import Any

from ....ir.steps import Options, Shape
from ....ops.definitions import some
from ....ops.op import Draw
from ...application import HigherOrder, Variable
from ..families import NOT_WITH_SUBGRAPHS

# A carried tensor must keep its strides, and no result may alias an input.
_COPY = "{}.clone(memory_format=torch.contiguous_format)"
# Run eagerly, these call torch.compile themselves, so the eager reference is written out.
_SCAN = """\
def scan(step, carry, items, reverse=False):
    if torch.compiler.is_compiling():
        return torch._higher_order_ops.scan(step, carry, items, reverse=reverse)
    results = []
    for item in items.flip(0) if reverse else items:
        carry, result = step(carry, item)
        results.append(result)
    return carry, torch.stack(results[::-1] if reverse else results)"""

# After a graph break, a loop around this one still traces its body, on fake tensors.
_WHILE = """\
def repeat(step, carry, count):
    if torch.compiler.is_compiling() or torch._subclasses.fake_tensor.is_fake(count):
        start = torch.zeros_like(count), carry
        return torch.while_loop(lambda i, c: i < count, lambda i, c: (i + 1, step(c)), start)[1].clone()
    for _ in range(count):
        carry = step(carry)
    return carry"""

_MAP = """\
def map_rows(function, rows):
    if torch.compiler.is_compiling():
        return torch._higher_order_ops.map(function, rows)
    return torch.stack([function(row) for row in rows])"""
# Data have three decimals, so none is at this boundary.
_TRIPS = "1 + ({0} > 0.0005).sum() % 3"
# Dynamo traces no Function with its own `jvp`, and in a subgraph no module that assigns to its attributes.
_UNTRACED = ("ruled_function", "op:nn_rnn", "op:nn_gru", "op:nn_lstm", "op:nn_hooked_weight_norm")
# Inductor turns each into a loop that reads its counter.
_READS_COUNTER = {"_dynamo.config.capture_scalar_outputs": "True"}
_PURE = ("effect", "random", "collective", "data_dependent", *_UNTRACED)


def _has_few_rows(shape: Shape) -> bool:
    """Each trip launches its kernels, which Triton's interpreter is slow to do."""
    return bool(shape) and shape[0] <= 7


def _scan(items: str, carry: str = "", *, body: str, outs: str, closed: str, reverse: bool = False) -> str:
    first = _COPY.format(carry) if carry else f"{items}.new_zeros({items}.shape[1:])"
    return f"{outs} = scan({body}, {first}, {items}{', reverse=True' * reverse})"


def _jax_scan(items: str, carry: str = "", *, body: str, outs: str, closed: str, reverse: bool = False) -> str:
    return f"{outs} = jax.lax.scan({body}, {carry or f'jnp.zeros_like({items}[0])'}, {items}, reverse={reverse})"


def _draw_scan(d: Draw) -> Options:
    if d.flag():
        d.operand(d.one_of([d.shape[1:], d.shape[1:], (d.size(),)]))
    return some(d, reverse=[True])


def _scan_variables(operands: int, **_: object) -> Sequence[Variable]:
    return [(1, ()) if operands > 1 else (0, [0]), (0, [0])]


def _while(carry: str, *, body: str, outs: str, closed: str, trips: int = 0) -> str:
    count = f"torch.full((), {trips}, device={carry}.device)" if trips else _TRIPS.format(carry)
    return f"{outs} = repeat({body}, {_COPY.format(carry)}, {count})"


def _jax_while(carry: str, *, body: str, outs: str, closed: str, trips: int = 0) -> str:
    """JAX's own `while_loop` has no backward."""
    step = f"lambda i, c: jax.lax.cond(i < {trips or _TRIPS.format(carry)}, {body}, lambda c: c, c)"
    return f"{outs} = jax.lax.fori_loop(0, 3, {step}, {carry})"


def _layers(hidden: str, *weights: str, body: str, outs: str, closed: str, times: int = 2) -> str:
    further = [f", {weight}" for weight in weights] or [""] * times
    return "\n".join(f"{outs} = {body}({outs if at else hidden}{more}{closed})" for at, more in enumerate(further))


def _draw_layers(d: Draw) -> Options | None:
    if d.integer(0, 3) == 3:
        return some(d, times=[3])
    shape = d.one_of([d.shape, d.shape[-1:], d.shape[-1:] * 2])
    for _ in range(d.integer(2, 3)):
        d.operand(shape)
    return None


def _same_weights(_: object, *weights: object) -> str | None:
    return "every layer has weights of one shape" if len(set(weights)) > 1 else None


def _loop(name: str, doc: str, **more: Any) -> HigherOrder:
    return HigherOrder(
        name,
        doc,
        phrase=name,
        properties=["inexact", "slow"],
        rate=3,
        # With compiled autograd they meet a known bug at once.
        companions=["no_compiled_autograd", "fullgraph"],
        conflicts={**NOT_WITH_SUBGRAPHS, "Triton's interpreter would take minutes for its trips": ["long_dim"]},
        since_torch=(2, 11),
        is_subgraph=True,
        **more,
    )


CONSTRUCTS = [
    _loop(
        "scan",
        "With a carry, in either direction",
        torch=_scan,
        jax=_jax_scan,
        prelude=_SCAN,
        config=_READS_COUNTER,
        accepts=_has_few_rows,
        draw=_draw_scan,
        operands=range(1, 3),
        options={"reverse": [True]},
        variables=_scan_variables,
        results=2,
        outs=2,
        returning=_COPY,
        carries=True,
        not_inside=_PURE,
    ),
    _loop(
        "while_loop",
        "For one to three trips, fixed or chosen by the data",
        torch=_while,
        jax=_jax_while,
        prelude=_WHILE,
        config=_READS_COUNTER,
        draw=lambda d: some(d, trips=[2, 1, 3]),
        options={"trips": [1, 2, 3]},
        returning=_COPY,
        carries=True,
        not_inside=_PURE,
    ),
    _loop(
        "map",
        "Over the first dimension",
        torch="{outs} = map_rows({body}, {0})",
        jax="{outs} = jax.lax.map({body}, {0})",
        prelude=_MAP,
        config=_READS_COUNTER,
        accepts=_has_few_rows,
        variables=lambda _: [(0, [0])],
        is_passed_operands=True,
        returning=_COPY,
        not_inside=_PURE,
    ),
    _loop(
        "nested_compile_region",
        "Called two or three times in a row as a model's layers are, mostly with other weights each time",
        torch=_layers,
        jax=_layers,
        decorator="torch.compiler.nested_compile_region",
        is_passed_operands=True,
        draw=_draw_layers,
        operands=range(1, 5),
        options={"times": [3]},
        variables=lambda operands, **_: [(position, ()) for position in range(min(operands, 2))],
        refuses=_same_weights,
        carries=True,
        not_inside=["data_dependent", *_UNTRACED],
    ),
]
