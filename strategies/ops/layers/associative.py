"""`associative_scan`. A generated body would not be associative, so it has one of these, on one tensor or on a pair."""

from ...ir.steps import Options
from ..definitions import some
from ..op import Draw, Op, has_short

# Run eagerly, it calls torch.compile itself, so the eager reference is written out.
_PREFIXES = """\
def prefixes(combine, parts, dim, reverse=False, combine_mode="generic"):
    if torch.compiler.is_compiling():
        totals = torch._higher_order_ops.associative_scan(combine, parts, dim, reverse, combine_mode)
        return totals[-1].clone(memory_format=torch.contiguous_format)
    items, totals = list(zip(*(part.unbind(dim) for part in parts))), []
    for item in items[::-1] if reverse else items:
        totals.append(combine(totals[-1], item) if totals else item)
    return torch.stack([total[-1] for total in (totals[::-1] if reverse else totals)], dim).contiguous()"""

# Over the tuples `a` and `b`, a library, and a number that they close over.
_OF_ONE = {
    "sum": "(a[0] + b[0],)",
    "product": "(a[0] * b[0],)",
    "logsumexp": "({library}.logaddexp(a[0], b[0]),)",
    "last": "(0 * a[0] + b[0],)",
}
_OF_TWO = {"recurrence": "(a[0] * b[0], a[1] * b[0] + b[1])", "weighted": "(a[0] + b[0], a[1] + b[1] + a[0] * b[0])"}
_CLOSING = {"shifted_sum": "(a[0] + b[0] + {number},)", "mixed": "(a[0] + b[0] + {number} * a[0] * b[0],)"}


def _parts_and_combine(library: str, operands: tuple[str, ...], combine: str) -> tuple[str, str]:
    parts = operands[:1] if combine in _CLOSING else operands
    if len(operands) != 1 + (combine not in _OF_ONE):
        raise ValueError(f"{combine} takes another number of operands")
    body = {**_OF_ONE, **_OF_TWO, **_CLOSING}[combine].format(library=library, number=operands[-1])
    return f"({''.join(f'{part}, ' for part in parts)})", f"lambda a, b: {body}"


def _torch(*operands: str, combine: str, dim: int, reverse: bool = False, pointwise: bool = False) -> str:
    parts, function = _parts_and_combine("torch", operands, combine)
    if pointwise and combine in _CLOSING:
        raise ValueError("PyTorch says that a pointwise function may close over nothing")
    options = ", reverse=True" * reverse + ', combine_mode="pointwise"' * pointwise
    return f"prefixes({function}, {parts}, {dim!r}{options})"


def _jax(*operands: str, combine: str, dim: int, reverse: bool = False, pointwise: bool = False) -> str:
    parts, function = _parts_and_combine("jnp", operands, combine)
    return f"jax.lax.associative_scan({function}, {parts}, {reverse!r}, {dim!r} % {operands[0]}.ndim)[-1]"


def _draw(d: Draw) -> Options:
    combine = d.one_of([*_OF_ONE, *_OF_TWO, *_OF_TWO, *_CLOSING])
    if combine not in _OF_ONE:
        d.operand(d.shape if combine in _OF_TWO else ())
    unusual = some(d, reverse=[True], pointwise=[] if combine in _CLOSING else [True])
    return {"combine": combine, "dim": d.integer(0, d.rank - 1), **unusual}


OPS = [Op("associative_scan", _torch, _jax, _draw, min_rank=1, accepts=has_short(0), torch_prelude=(_PREFIXES,))]
