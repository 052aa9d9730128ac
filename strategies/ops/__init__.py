"""The op table: one entry for each op, grouped by family."""

from .arithmetic import data_dependent, indexing, matmul, pointwise, reductions
from .layers import (
    associative,
    attention,
    convolution,
    criteria,
    lookups,
    modules,
    nonlinearities,
    norms,
    padding,
    parametrized,
    pooling,
    recurrent,
    resampling,
    special,
    statistics,
)
from .op import Op
from .stateful import collectives, custom, effects, hooks, ruled, unusual, views, writes

# What real models are made of, beyond plain arithmetic.
LAYERS: dict[str, list[Op]] = {
    "nonlinearity": nonlinearities.OPS,
    "special": special.OPS,
    "product": matmul.PRODUCTS,
    "lookup": lookups.OPS,
    "statistic": statistics.OPS,
    "sorting": statistics.SORTS,
    "norm": norms.OPS,
    "padding": padding.OPS,
    "convolution": convolution.OPS,
    "pooling": pooling.OPS,
    "resampling": resampling.OPS,
    "criterion": criteria.OPS,
    "attention": attention.OPS,
    "module": [*modules.OPS, *recurrent.OPS, *parametrized.OPS],
}
ARITHMETIC: dict[str, list[Op]] = {
    "pointwise": pointwise.OPS,
    "reduction": reductions.OPS,
    "matmul": matmul.OPS,
    "indexing": indexing.OPS,
}
# The family of the ops that users declare.
OWN = "own_op"
# And that of the calls from PyTorch's own tables, which have no entries here.
OPINFO = "opinfo"
FAMILIES: dict[str, list[Op]] = {
    **ARITHMETIC,
    **LAYERS,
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
    "ruled_function": ruled.OPS,
    "associative_scan": associative.OPS,
    "collective": collectives.OPS,
    "data_dependent": data_dependent.OPS,
    "global_read": unusual.GLOBALS,
    OWN: [],
    OPINFO: [],
}
OPS: dict[str, Op] = {op.name: op for family in FAMILIES.values() for op in family}
FAMILY_OF: dict[str, str] = {op.name: name for name, family in FAMILIES.items() for op in family}
