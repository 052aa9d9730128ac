"""Adds a user's op to the tables."""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from ..ir.steps import Word
from ..ops import FAMILIES, FAMILY_OF, OPS, OWN, Op
from ..ops.op import Draw
from .registry import CONSTRUCTS, register_op

TABLE = "GRADSIFT_OPS"
# The same text finds the functions in a worker, the process under test and a repro, with no import of the file.
_LOOK_UP = f'''\
def declared(op, key):
    import sys

    modules = [module for name, module in list(sys.modules.items()) if name.startswith("preload")]
    return next(m.{TABLE}[op][key] for m in modules if op in getattr(m, "{TABLE}", ()))'''


class Declaration(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """docs/extending.md explains the keys."""

    torch: Any
    jax: Any = None
    reference: Any = None
    operands: Annotated[int, msgspec.Meta(ge=1, le=4)] = 1
    min_rank: Annotated[int, msgspec.Meta(ge=0, le=4)] = 0
    lacks: tuple[str, ...] = ()

    @property
    def on_cpu(self) -> Callable[..., Any]:
        return self.reference or self.torch


def register(name: Word, declared: Declaration) -> None:
    """Raises ValueError if the declaration clashes with the tables."""
    if name in OPS or name in CONSTRUCTS:
        raise ValueError("an op or a construct has this name already")
    if unknown := [construct for construct in declared.lacks if construct not in CONSTRUCTS]:
        raise ValueError(f"it lacks {unknown[0]!r}, which is no construct")

    def draw(d: Draw) -> None:
        for _ in range(declared.operands - 1):
            d.operand(d.shape)

    operands = ", ".join(f"{{{position}}}" for position in range(declared.operands))
    op = Op(
        name,
        f"own_{name}({operands})",
        declared.jax and f"jax_{name}({operands})",
        draw,
        min_rank=declared.min_rank,
        stand_in=f"function({operands})",
        function=declared.on_cpu,
        torch_prelude=(_LOOK_UP, f'own_{name} = declared("{name}", "torch")'),
        jax_prelude=(_LOOK_UP, f'jax_{name} = declared("{name}", "jax")'),
        lacks=" ".join(declared.lacks),
    )
    FAMILIES[OWN].append(op)
    OPS[name], FAMILY_OF[name] = op, OWN
    register_op(op)
