"""Matrix products."""

from ..program import Options
from .op import Draw, Op


def right_factor(d: Draw) -> None:
    inner = d.shape[-1]
    batch = d.shape[:-2] if d.flag() else ()
    d.operand((*batch, inner, d.size()), or_any=lambda shape: shape == (inner,) or shape[:-1] == (inner,))


def weight_and_bias(d: Draw) -> None:
    features, _ = d.operand((d.size(), d.shape[-1]), or_any=lambda shape: shape[1:] == d.shape[-1:])
    d.operand((features,))


def factor_and_addend(d: Draw) -> Options:
    columns = d.size()
    d.operand((d.shape[-1], columns))
    d.operand(d.one_of([(columns,), (d.shape[0], columns), (1,)]))
    return {"beta": d.scalar(), "alpha": d.scalar()}


def vector(d: Draw) -> None:
    d.operand((d.size(),), or_any=lambda shape: len(shape) == 1)


OPS = [
    Op("matmul", "{0} @ {1}", "{0} @ {1}", right_factor, min_rank=1, exact=True),
    Op("linear", "F.linear({0}, {1}, {2})", "{0} @ {1}.T + {2}", weight_and_bias, min_rank=1, exact=True),
    Op(
        "addmm",
        "torch.addmm({2}, {0}, {1}, beta={beta}, alpha={alpha})",
        "{beta} * {2} + {alpha} * ({0} @ {1})",
        factor_and_addend,
        min_rank=2,
        exact=True,
    ),
    Op("gram", "{0} @ {0}.mT", "{0} @ {0}.mT", min_rank=2, exact=True),
    Op("outer", "torch.einsum('...,j->...j', {0}, {1})", "{0}[..., None] * {1}", vector, exact=True),
]
