"""Matrix products."""

from collections.abc import Callable

from ...ir.program import SMALL
from ...ir.steps import Options, Shape
from ..op import Draw, Op, has_short


def right_factor(d: Draw) -> None:
    inner = d.shape[-1]
    batch = d.one_of([(), d.shape[:-2], None])
    if batch is None:
        # Each side may be broadcast along a dimension of the batch.
        batch = tuple(d.size() if length == 1 else d.one_of([length, 1]) for length in d.shape[:-2])

    def fits(shape: Shape) -> bool:
        pairs = zip(shape[-3::-1], d.shape[-3::-1], strict=False)
        return shape == (inner,) or (
            shape[-2:-1] == (inner,) and all(1 in pair or pair[0] == pair[1] for pair in pairs)
        )

    d.operand((*batch, inner, d.size()), or_any=fits)


def weight_and_bias(d: Draw) -> None:
    features, _ = d.operand((d.size(), d.shape[-1]), or_any=lambda shape: shape[1:] == d.shape[-1:])
    d.operand((features,))


def factor_and_addend(d: Draw) -> Options:
    columns = d.size()
    d.operand((d.shape[-1], columns))
    d.operand(d.one_of([(columns,), (d.shape[0], columns), (1,)]))
    return {"beta": d.scalar(), "alpha": d.scalar()}


def vector(d: Draw) -> None:
    d.operand((d.size(),), or_any=lambda shape: len(shape) == 1 and shape[0] < SMALL)


def batches(d: Draw, summed: bool) -> Options:
    count, rows, inner = d.shape
    columns = d.size()
    d.operand((count, inner, columns))
    d.operand(d.one_of([(columns,), (rows, columns), (rows, 1) if summed else (count, 1, columns)]))
    return {"beta": d.one_of([0, d.scalar()]), "alpha": d.scalar()}


def vectors(d: Draw) -> Options:
    d.operand(d.shape[1:])
    d.operand(d.shape[:1])
    return {"beta": d.one_of([0, d.scalar()]), "alpha": d.scalar()}


def bilinear_form(d: Draw) -> None:
    other = d.operand((*d.shape[:-1], d.size()))
    d.operand((d.size(), d.shape[-1], other[-1]))


def contracted(d: Draw) -> Options:
    dims = d.integer(1, d.rank)
    d.operand((*d.shape[-dims:], d.size()))
    return {"dims": dims}


def fused(name: str, torch: str, product: str, draw: Callable[[Draw], Options], rank: int) -> Op:
    torch = f"torch.{name}({torch}, beta={{beta}}, alpha={{alpha}})"
    lacks = "autocast mixed_dtypes" if rank == 2 else ""
    return Op(name, torch, "{beta} * " + product, draw, ranks=(rank,), exact=True, lacks=lacks)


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
    Op("gram", "{0} @ {0}.mT", "{0} @ {0}.mT", min_rank=2, exact=True, accepts=has_short(-2)),
    Op("outer", "torch.einsum('...,j->...j', {0}, {1})", "{0}[..., None] * {1}", vector, exact=True),
]
PRODUCTS = [
    fused("baddbmm", "{2}, {0}, {1}", "{2} + {alpha} * ({0} @ {1})", lambda d: batches(d, summed=False), 3),
    fused("addbmm", "{2}, {0}, {1}", "{2} + {alpha} * ({0} @ {1}).sum(0)", lambda d: batches(d, summed=True), 3),
    fused("addmv", "{2}, {0}, {1}", "{2} + {alpha} * ({0} @ {1})", vectors, 2),
    fused("addr", "{0}, {2}, {1}", "{0} + {alpha} * jnp.outer({2}, {1})", vectors, 2),
    Op(
        "bilinear",
        "F.bilinear({0}, {1}, {2})",
        "jnp.einsum('...i,...j,kij->...k', {0}, {1}, {2})",
        bilinear_form,
        min_rank=1,
        exact=True,
        lacks="autocast",
    ),
    Op(
        "tensordot",
        "torch.tensordot({0}, {1}, {dims})",
        "jnp.tensordot({0}, {1}, {dims})",
        contracted,
        min_rank=1,
        exact=True,
        lacks="autocast",
    ),
]
