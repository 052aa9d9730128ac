"""The op table: one entry for each op, grouped by family."""

from . import custom, effects, hooks, indexing, matmul, pointwise, reductions, unusual, views, writes
from .op import Op

FAMILIES: dict[str, list[Op]] = {
    "pointwise": pointwise.OPS,
    "reduction": reductions.OPS,
    "matmul": matmul.OPS,
    "indexing": indexing.OPS,
    "view": views.OPS,
    "write": writes.OPS,
    "effect": effects.OPS,
    "metadata": views.IN_PLACE,
    "hook": hooks.ON_TENSORS,
    "module_hook": hooks.ON_MODULES,
    "custom_op": custom.OPS,
    "random": unusual.RANDOM,
    "cast": unusual.CASTS,
    "branch": unusual.BRANCHES,
    "graph_break": unusual.BREAKS,
}
OPS: dict[str, Op] = {op.name: op for family in FAMILIES.values() for op in family}
FAMILY_OF: dict[str, str] = {op.name: name for name, family in FAMILIES.items() for op in family}
