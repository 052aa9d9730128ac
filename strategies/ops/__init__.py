"""The op table: one entry for each op, grouped by family."""

from . import effects, indexing, matmul, pointwise, reductions, views, writes
from .op import Op

FAMILIES: dict[str, list[Op]] = {
    "pointwise": pointwise.OPS,
    "reduction": reductions.OPS,
    "matmul": matmul.OPS,
    "indexing": indexing.OPS,
    "view": views.OPS,
    "write": writes.OPS,
    "effect": effects.OPS,
}
OPS: dict[str, Op] = {op.name: op for family in FAMILIES.values() for op in family}
