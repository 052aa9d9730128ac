"""`flex_attention`. In eager and in JAX it is attention written out."""

from ....ir.steps import Options, Shape
from ....ops import FAMILIES, OPS
from ....ops.definitions import some
from ....ops.op import Draw
from ...application import HigherOrder
from ..families import NOT_WITH_SUBGRAPHS

# Of a query's position and a key's. Each leaves every query its first key, so that no row is masked whole.
_MASKS = {
    "causal": "i >= j",
    "window": "((i - j <= 1) & (j - i <= 1)) | (j == 0)",
    "prefix": "(j < 2) | (i >= j)",
    "alternate": "((i + j) % 2 == 0) | (j == 0)",
}
_ATTEND = """\
from torch.nn.attention.flex_attention import create_block_mask, flex_attention


def attend(change, q, k, v, bias=None, mask=None, slope=0, scale=None):
    def score_mod(score, batch, head, i, j):
        score = change(score) if bias is None else change(score) + bias[i, j]
        return score + slope * (head + 1) * (j - i) if slope else score

    (_, heads, queries, features), keys = q.shape, k.shape[2]
    if torch.compiler.is_compiling():
        blocks = mask and create_block_mask(lambda b, h, i, j: mask(i, j), None, None, queries, keys, q.device)
        return flex_attention(q, k, v, score_mod, blocks, scale, enable_gqa=heads > k.shape[1]).contiguous()
    head, i, j = torch.meshgrid(*(torch.arange(n, device=q.device) for n in (heads, queries, keys)), indexing="ij")
    scores = score_mod(q @ k.mT * (scale or features**-0.5), None, head.to(q.dtype), i, j)
    return (scores.masked_fill(~mask(i, j), -torch.inf) if mask else scores).softmax(-1) @ v"""

_ON_A_CPU = """\
import torch.nn.attention.flex_attention

# PyTorch refuses the backward on a CPU, for want of a C++ kernel. Its tracing and its Triton kernels need no GPU.
torch.nn.attention.flex_attention._validate_device = lambda *tensors: None"""

_JAX = """\
head, i, j = np.meshgrid(*map(np.arange, (*{q}.shape[1:3], {k}.shape[2])), indexing="ij")
scores = {body}({q} @ {k}.mT * {scale}) + {bias} + {slope} * (head + 1) * (j - i)
{outs} = jax.nn.softmax(jnp.where({mask}, scores, -np.inf), -1) @ {v}"""
# Inductor's kernel takes no fewer.
_FEATURES = 16


def _torch(*operands: str, body: str, outs: str, closed: str, mask: str = "", **numbers: float) -> str:
    keywords = [f"{key}={value!r}" for key, value in numbers.items()]
    keywords += [f"mask=lambda i, j: {_MASKS[mask]}"] if mask else []
    return f"{outs} = attend({', '.join([body, *operands, *keywords])})"


def _jax(q: str, k: str, v: str, bias: str = "0", *, mask: str = "", slope: float = 0, **names: object) -> str:
    fields = {"scale": f"{q}.shape[-1] ** -0.5", **names}
    return _JAX.format(q=q, k=k, v=v, bias=bias, mask=_MASKS[mask] if mask else "True", slope=slope, **fields)


_OPTIONS = {"mask": list(_MASKS), "slope": [0.25], "scale": [0.125]}


def _draw(d: Draw) -> Options:
    batch, heads, queries, features = d.shape
    keys = d.one_of([queries, 3, 7])
    shape = (batch, d.one_of([heads, heads, 1]), keys, features)
    d.operand(shape)
    d.operand(shape)
    if d.flag():
        d.operand((queries, keys))
    return some(d, **_OPTIONS)


def _refuses(q: Shape, k: Shape, v: Shape, bias: Shape | None = None) -> str | None:
    fits = len(q) == len(k) == 4 and k == v and q[0] == k[0] and k[1] in (1, q[1]) and q[3] == k[3] >= _FEATURES
    if not fits or bias not in (None, (q[2], k[2])):
        return f"flex_attention takes batches of heads of at least {_FEATURES} features, and a bias for each pair"
    return None


_ELEMENTWISE = ("pointwise", "nonlinearity", "special")
_REGIONS = ("checkpoint", "function", "no_grad", "cond", "scan", "while_loop", "map", "nested_compile_region")

CONSTRUCTS = [
    HigherOrder(
        "flex_attention",
        "With a generated score function, a mask function, a learned bias, positional slopes and grouped heads",
        phrase="flex_attention",
        properties=["inexact", "slow", "accumulates_in_float32"],
        rate=1,
        needs=["float32"],
        companions=["no_compiled_autograd"],
        conflicts={
            **NOT_WITH_SUBGRAPHS,
            "it has no second derivative": ["create_graph"],
            "the partitioner saves what it gives by design": ["recompute"],
        },
        not_on_pipelines=["torchscript", "cpp", "triton_cpu"],
        since_torch=(2, 11),
        process_preludes=[_ON_A_CPU],
        prelude=_ATTEND,
        torch=_torch,
        jax=_jax,
        suits=(1, 2, 5, _FEATURES),
        draw=_draw,
        operands=range(3, 5),
        options=_OPTIONS,
        variables=lambda *_, **__: [(0, [0] * 4)],
        refuses=_refuses,
        is_elementwise=True,
        not_inside=[
            *(family for family in FAMILIES if family not in _ELEMENTWISE),
            *(f"op:{op.name}" for op in OPS.values() if op.min_rank or op.ranks),
            *(*_REGIONS, "transform", "allow_in_graph", "flex_attention"),
        ],
    )
]
