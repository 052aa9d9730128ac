"""Ops that are run for their effect: they log a tensor, or update a buffer. In JAX a buffer is a `Ref`."""

from ...ir.steps import Options
from ..op import Draw, Op

LOG = "log = []"
# The replay of a CUDA graph runs no Python. Before torch 2.8 there is no way to say so.
UNCAPTURED = 'uncaptured = {"tags": [torch.Tag.cudagraph_unsafe]} if hasattr(torch.Tag, "cudagraph_unsafe") else {}'

# PyTorch has two ways to mark an effect, and they take different paths through the compiler.
RECORD = """\
@torch.library.custom_op("demo::record", mutates_args=(), **uncaptured)
def record(tag: int, t: torch.Tensor) -> None:
    log.append((tag, t.detach().clone()))


record.register_fake(lambda tag, t: None)
torch.fx.node.has_side_effect(torch.ops.demo.record.default)"""

RECORD_ORDERED = """\
from torch._higher_order_ops import effects


@torch.library.custom_op("demo::record_ordered", mutates_args=(), **uncaptured)
def record_ordered(tag: int, t: torch.Tensor) -> None:
    log.append((tag, t.detach().clone()))


record_ordered.register_fake(lambda tag, t: None)
effects._register_effectful_op(torch.ops.demo.record_ordered.default, effects._EffectType.ORDERED)"""

ACCUMULATE = """\
@torch.library.custom_op("demo::accumulate", mutates_args=("total",))
def accumulate(total: torch.Tensor, t: torch.Tensor) -> None:
    total.neg_().add_(t.sum())"""

JAX_RECORD = """\
def jax_record(tag, t):
    jax.debug.callback(lambda t: log.append((tag, t)), t, ordered=True)
    return t"""


def tagged(d: Draw) -> Options:
    return {"tag": d.serial()}


def with_buffer(d: Draw) -> None:
    d.buffer()


def log_op(name: str, definition: str, ordered: bool) -> Op:
    return Op(
        name,
        name + "({tag}, {0})",
        "jax_record({tag}, {0})",
        tagged,
        "log",
        exact=True,
        ordered=ordered,
        torch_prelude=(LOG, UNCAPTURED, definition),
        jax_prelude=(LOG, JAX_RECORD),
    )


OPS = [
    log_op("record", RECORD, ordered=False),
    log_op("record_ordered", RECORD_ORDERED, ordered=True),
    Op(
        "tally",
        "{1}.add_({0}.detach().sum())",
        "{1}[...] += jax.lax.stop_gradient({0}).sum()",
        with_buffer,
        "tally",
        exact=True,
        takes="buffer",
    ),
    # The negation makes the order of two updates visible.
    Op(
        "accumulate",
        "accumulate({1}, {0}.detach())",
        "{1}[...] = jax.lax.stop_gradient({0}).sum() - {1}[...]",
        with_buffer,
        "tally",
        exact=True,
        takes="buffer",
        torch_prelude=(ACCUMULATE,),
    ),
    Op("add_buffer", "{0} + {1}", "{0} + {1}[...]", with_buffer, exact=True, takes="buffer", stops_gradient=True),
]
