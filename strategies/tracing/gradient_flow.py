"""Where gradients go in a traced program: whether any flows, and which Functions and hooks they reach."""

from collections.abc import Collection, Sequence
from typing import Any

import torch

from ..constructs.declared.regions.function import Function
from ..ir.facts import InvalidProgram
from ..ir.steps import Call, arguments


def _noise(shape: Sequence[int]) -> torch.Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


class _Attach(torch.autograd.Function):
    """Gives results that were computed without gradients the history that a Function's outputs have."""

    @staticmethod
    def forward(ctx: Any, step: Function, skipped: set[str], results: list[torch.Tensor], *args: torch.Tensor) -> Any:
        given = dict(step.gradients)
        ctx.shapes = [arg.shape if name in given else None for name, arg in zip(arguments(step), args, strict=True)]
        ctx.step, ctx.skipped = step, skipped
        ctx.set_materialize_grads("unmaterialized" not in step.styles)
        if step.marked is not None:
            ctx.mark_non_differentiable(results[step.marked])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """Only says whether anything flows."""
        if any(grad is None for grad in grads):
            ctx.skipped.add(ctx.step.lead)
            return (None,) * (3 + len(ctx.shapes))
        flow = sum(grad.abs().sum() for grad in grads)
        return None, None, None, *(None if shape is None else flow * _noise(shape) for shape in ctx.shapes)


class Flow:
    def __init__(self) -> None:
        self.leaves: list[torch.Tensor] = []
        # By the `lead` of each Function that has a history.
        self.function_nodes: dict[str, object] = {}
        # Of those, the ones that did nothing in the latest pass.
        self.skipped: set[str] = set()
        self._hooks: list[Call] = []
        self._served: set[int] = set()
        self._watched: list[tuple[torch.Tensor, object]] = []
        self._may_skip = False

    def apply(self, step: Function, results: list[torch.Tensor], args: list[torch.Tensor]) -> Sequence[torch.Tensor]:
        outs: Any = _Attach.apply(step, self.skipped, results, *args)
        if (node := outs[step.outs.index(step.lead)].grad_fn) is not None:
            self.function_nodes[step.lead] = node
        self._may_skip |= "unmaterialized" in step.styles
        return outs

    def move_functions(self, leads: Collection[str], result: torch.Tensor) -> None:
        """Those among these were traced apart from the model, and run if a gradient reaches this result."""
        for lead in self.function_nodes.keys() & leads:
            del self.function_nodes[lead]
            if result.grad_fn is not None:
                self.function_nodes[lead] = result.grad_fn

    def watch(self, hook: Call, tensor: torch.Tensor) -> None:
        served = self._served
        self._hooks.append(hook)
        self._watched.append((tensor, tensor.grad_fn))
        tensor.register_hook(lambda grad: None if grad is None else served.add(id(hook)))

    def watches_older(self, tensor: torch.Tensor) -> bool:
        """Whether it was given a hook before a write renewed its history."""
        return any(watched is tensor and node is not tensor.grad_fn for watched, node in self._watched)

    def run(self, roots: Sequence[torch.Tensor]) -> bool:
        """Whether a gradient other than zero reaches a leaf."""
        self._served.clear()
        self.skipped.clear()
        cotangents = [_noise(root.shape) + 1 for root in roots]
        if not roots or not self.leaves:
            return False
        try:
            grads = torch.autograd.grad(roots, self.leaves, cotangents, retain_graph=True, allow_unused=True)
        except RuntimeError as error:
            raise InvalidProgram(f"the backward pass fails: {error}") from error
        return any(grad is not None and bool((grad.abs() > 1e-6).any()) for grad in grads)

    def idle_hooks(self, roots: Sequence[torch.Tensor]) -> list[Call]:
        """Compiled, such a hook may be handed zeros, which is unsettled."""
        if self._hooks or self._may_skip:
            self.run(roots)
        return [hook for hook in self._hooks if id(hook) not in self._served]

    def unreached_functions(self, roots: Sequence[torch.Tensor]) -> list[str]:
        """Compiled, such a Function's backward may run on zeros where eager skips it, which is unsettled."""
        pending: list[Any] = [root.grad_fn for root in roots]
        reached = set()
        while pending:
            node = pending.pop()
            if node is not None and node not in reached:
                reached.add(node)
                pending += [following for following, _ in node.next_functions]
        return [name for name, node in self.function_nodes.items() if node not in reached]
