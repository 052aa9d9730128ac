"""`with` blocks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ....ir.steps import Block, Step
from ...construct import With

if TYPE_CHECKING:
    from ....generate.builder import Builder


def _block(builder: Builder, kind: str) -> list[Step]:
    if not builder.tracer.grad_enabled:
        return []
    builder.begin_region(kind)
    unread = builder.pool.unread
    with builder.tracer.block(kind):
        steps = builder.body(45)
        if not builder.tracer.grad_enabled:
            # No gradient passes through the block, so what it read must still be used.
            builder.pool.unread = list(dict.fromkeys([*builder.pool.unread, *unread]))
    return [Block(kind, tuple(steps))]


CONSTRUCTS = [
    With(
        "no_grad",
        "`torch.no_grad()`",
        phrase="a no_grad region",
        rate=9,
        weight=1,
        generate=lambda builder: _block(builder, "no_grad"),
        companions=["view", "loss"],
        not_on_pipelines=(),
        context="torch.no_grad()",
        grad_enabled=False,
    ),
    With(
        "saved_hooks",
        "Saved-tensor hooks that keep values",
        rate=2,
        weight=1,
        generate=lambda builder: _block(builder, "saved_hooks"),
        context="torch.autograd.graph.saved_tensors_hooks(lambda t: [t.detach()], lambda packed: packed[0])",
    ),
]
