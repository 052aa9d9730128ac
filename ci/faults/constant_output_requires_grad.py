"""aot: an output that needs no gradient is not marked as such, and so gets a history."""

from torch.autograd.function import FunctionCtx

mark = FunctionCtx.mark_non_differentiable


def unless_compiled(self, *outputs):
    if not type(self).__name__.startswith("CompiledFunction"):
        mark(self, *outputs)


FunctionCtx.mark_non_differentiable = unless_compiled
