"""The backward pass. Without one of these, it is one `backward` from every result that needs a gradient."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...ir.facts import Facts
from ...ir.program import Program
from ...ir.text import function
from ..construct import BackwardPass, Lines
from .families import TAKING_SCALARS, WITH_STATE
from .regions.function import functions

if TYPE_CHECKING:
    from ....oracles.render.caller import Caller


def backward_from(by_root: dict[str, str], more: str = "") -> str:
    roots, cotangents = ", ".join(by_root), ", ".join(by_root.values())
    if len(by_root) == 1:
        return f"{roots}.backward({cotangents}{more})"
    return f"torch.autograd.backward([{roots}], [{cotangents}]{more})"


def _grad(caller: Caller, more: str = "") -> str:
    lists = (f"[{', '.join(names)}]" for names in (caller.cotangents, caller.gradients, caller.cotangents.values()))
    return f"torch.autograd.grad({', '.join(lists)}, allow_unused=True{more})"


def _with_penalty(caller: Caller) -> Lines:
    penalty = "sum(g.square().sum() for g in grads if g is not None)"
    return [f"grads = {_grad(caller, ', create_graph=True')}", f"({caller.loss} + {penalty}).backward()"]


def _inner_backward(caller: Caller, forward: str) -> Lines:
    return [forward, f"({caller.loss}).backward()", f"return {', '.join(f'{out}.detach()' for out in caller.outputs)}"]


def _func_grad(caller: Caller, forward: str, batched: bool = False) -> Lines:
    names = caller.arguments
    wanted = tuple(names.index(spec.name) for spec in caller.program.inputs if spec.requires_grad)
    transformed, args, results = f"torch.func.grad(loss, {wanted}, has_aux=True)", names, "*outs, *grads"
    if batched:
        transformed = f"torch.func.vmap({transformed})"
        args, results = [f"torch.stack([{x}, -{x}])" for x in names], "[t[0] for t in (*outs, *grads)]"
    return [
        *function("loss", names, [forward, f"return {caller.loss}, [{', '.join(caller.outputs)}]"]),
        "",
        f"grads, outs = {transformed}({', '.join(args)})",
        f"return {results}",
    ]


def _func_rules(program: Program, facts: Facts, _: set[str]) -> Iterator[str]:
    for step in functions(program):
        if "setup_context" not in step.styles:
            yield "torch.func needs a Function with setup_context"
        if any(out in facts.same_object for out in step.outs):
            yield "torch.func makes two tensors of one that a Function returns twice, and plain autograd does not"


_IN_MODEL = {
    "the caller cannot act between passes that the model runs": ("caller_write", "overwrite"),
    "the caller cannot wrap one of the model's passes alone": ("outer_checkpoint", "outer_saved_hooks", "recompute"),
    "the model's own pass has no step of the caller's optimizer after it": ("optimizer_step",),
    "nothing would be compiled": ("eager_forward",),
}
_TORCH_FUNC = {
    **_IN_MODEL,
    "torch.func refuses saved-tensor hooks": ("checkpoint", "saved_hooks"),
    "torch.func takes functions without side effects": ("hook", "module_hook", "caller_hook", "effect", "input_write"),
    "torch.func needs rules that these ops lack": ("custom_op", "own_op", "collective"),
    "torch.func differentiates leaves of its own": ("aliased_inputs", "existing_grad", "new_requires_grad", "module"),
    "a jagged tensor cannot be stacked, or differentiated by torch.func": ("jagged",),
}
_NOTHING_IN_GRAD = {
    "autograd.grad accumulates into no leaf": ("op:accumulated_scale", "op:accumulated_watch", "optimizer_step"),
    "a reentrant checkpoint refuses autograd.grad": ("reentrant",),
}
_SECOND_PASS = {
    "a second pass finds saved buffers changed": ("op:tally", "op:accumulate"),
    "a second pass finds a selective checkpoint spent": ("selective",),
    "which cotangents are None is traced for one pass": ("unmaterialized",),
}
_DONATED = "compiled with non-empty donated buffers"

PLAIN_BACKWARD = BackwardPass("backward", torch=lambda caller: [backward_from(caller.cotangents)])
CONSTRUCTS = [
    BackwardPass("loss", "Through a scalar loss", rate=12, torch=lambda caller: [f"({caller.loss}).backward()"]),
    BackwardPass(
        "autograd_grad",
        "By `autograd.grad`, also with respect to an unused output",
        rate=9,
        companions=["unused_output"],
        conflicts=_NOTHING_IN_GRAD,
        torch=lambda caller: [f"[{', '.join(text for text, _ in caller.gradients.values())}] = {_grad(caller)}"],
        gradients="variables",
    ),
    BackwardPass(
        "per_output",
        "Once for each output",
        rate=4,
        conflicts=_SECOND_PASS,
        # By design the replay of a CUDA graph frees what it saved.
        not_on_pipelines=["cudagraphs"],
        may_refuse=[_DONATED],
        # A first pass may leave as `.grad` a view of the cotangent, which a second would then add to.
        initial_grad="zeros",
        torch=lambda caller: [f"{root}.backward({g}, retain_graph=True)" for root, g in caller.cotangents.items()],
        jax=lambda cotangents: [{root: cotangent} for root, cotangent in cotangents.items()],
        separate=True,
    ),
    BackwardPass(
        "retain_graph",
        "Twice",
        rate=3,
        conflicts=_SECOND_PASS,
        not_on_pipelines=["cudagraphs"],
        may_refuse=[_DONATED],
        initial_grad="zeros",
        torch=lambda caller: [backward_from(caller.cotangents, more) for more in (", retain_graph=True", "")],
        jax=lambda cotangents: [cotangents, cotangents],
    ),
    BackwardPass(
        "create_graph",
        "With a gradient penalty",
        properties=["rounds"],
        rate=1,
        conflicts={
            **_NOTHING_IN_GRAD,
            **_SECOND_PASS,
            "each pass updates the running statistics again": WITH_STATE,
            "the penalty's own backward would read the overwritten input": ["overwrite"],
            "its backward has no derivative": ["custom_op", "own_op"],
        },
        not_on_pipelines=["cudagraphs"],
        may_refuse=[
            "does not currently support double backward",
            "does not currently support higher order gradients",
            "compiled_autograd does not support create_graph",
            _DONATED,
        ],
        torch=_with_penalty,
        jax=None,
    ),
    BackwardPass(
        "inner_backward",
        "The compiled function calls `backward()` itself",
        rate=1,
        conflicts={**_IN_MODEL, "the model returns no history": ["input_write", "op:retain_grad"]},
        not_on_pipelines=["torchscript"],
        in_model=_inner_backward,
    ),
    BackwardPass(
        "func_grad",
        "The compiled function differentiates itself by `torch.func.grad`",
        rate=3,
        companions=["function"],
        conflicts=_TORCH_FUNC,
        rules=_func_rules,
        not_on_pipelines=["torchscript"],
        in_model=_func_grad,
        gradients="results",
    ),
    BackwardPass(
        "vmap",
        "`vmap` of that",
        rate=1,
        conflicts={
            **_TORCH_FUNC,
            "a batch has other strides, on which it depends": ["write", "op:view", "op:channels_last", "op:as_strided"],
            "vmap refuses a random draw, and to batch a number": ["random", *TAKING_SCALARS],
            "each of the batch would have a size of its own": ["data_dependent"],
        },
        rules=_func_rules,
        not_on_pipelines=["torchscript"],
        in_model=lambda caller, forward: _func_grad(caller, forward, batched=True),
        gradients="results",
    ),
]
IN_MODEL_PASSES = [each.name for each in CONSTRUCTS if each.in_model]
# The caller's, that are not one `backward` into `.grad`.
OTHER_PASSES = [each.name for each in CONSTRUCTS if not each.in_model and each.name != "loss"]
