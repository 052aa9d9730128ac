"""Two calls that share their parameters. The first has its other inputs times -0.5, and the caller adds the results."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...ir.facts import Facts
from ...ir.program import Program
from ...ir.text import function
from ..construct import Action, Lines, Names
from .backward_passes import IN_MODEL_PASSES, OTHER_PASSES, backward_from
from .extremes import EXTREMES
from .families import SUBCLASSES, WITH_STATE

if TYPE_CHECKING:
    from ....oracles.render.caller import Caller

WRAPPERS = "ways to wrap the call"
# What changes the tensors that the model is passed, or those that it returns, conflicts with these.
NEED_OWN_TENSORS: dict[str, Names] = {
    "the model would act on a copy of the caller's tensor": ["input_write", "overwrite", "hook", "marked_dynamic"],
    "the caller would act on a copy of the model's result": ["caller_write", "caller_hook"],
    "the copy has other strides, on which aliasing depends": ["strided", "aliased_inputs", "op:as_strided"],
    "the copy is not what the model was passed": ["recompute"],
    "the model's own pass would differentiate the copy": IN_MODEL_PASSES,
    "a subclass lacks some of the ops that make the copy": SUBCLASSES,
}


def _first_arguments(program: Program, names: list[str]) -> str:
    changed = {x.name for x in program.inputs if x.role not in ("parameter", "buffer") and not x.values}
    return ", ".join(f"-0.5 * {name}" if name in changed else name for name in names)


def _twice(caller: Caller, call: Lines, own_backward: bool) -> Lines:
    firsts = {out: f"first_{out}" for out in caller.outputs}
    lines = [f"{', '.join(firsts.values())} = model({_first_arguments(caller.program, caller.arguments)})"]
    if own_backward:
        lines.append(backward_from({firsts[root]: cotangent for root, cotangent in caller.cotangents.items()}))
    added = (f"{out} = {out} + {first}{'.detach()' * own_backward}" for out, first in firsts.items())
    return [*lines, *call, *added]


def _twice_in_jax(caller: Caller, *_: Lines) -> Lines:
    """Whenever the first call's backward runs, its gradients are added to the second's."""
    inputs = [spec.name for spec in caller.program.inputs if spec.role != "buffer"]
    calls = f"once({_first_arguments(caller.program, inputs)}), once({', '.join(inputs)})"
    return [*function("model", [*inputs, "once=model"], [f"return tuple(map(jnp.add, {calls}))"]), ""]


def _rules(program: Program, facts: Facts, _: set[str]) -> Iterator[str]:
    if any(facts.values[name].requires_grad != facts.values[name].has_history for name in program.outputs):
        yield "a view taken under no_grad has no history to add to"


# With an earlier call too, three trials make twelve calls. Past its limit Dynamo would leave the rest to eager.
_MANY_COMPILES = {"_dynamo.config.recompile_limit": "16"}
_CONFLICTS: dict[str, Names] = {
    **NEED_OWN_TENSORS,
    "the second call would change what the first has saved": ["op:tally", "op:accumulate", *WITH_STATE],
    "the first call would have other extreme numbers": [each.name for each in EXTREMES],
    "the first call would be outside it": ["outer_checkpoint"],
}
CONSTRUCTS = [
    Action(
        "two_forwards",
        "Both come before one backward pass, as for a pair of inputs",
        phrase="two calls before one backward",
        properties=["rounds", "joins_calls"],
        rate=4,
        companions=["no_compiled_autograd"],
        group=WRAPPERS,
        conflicts={**_CONFLICTS, "an output that is not used is not the model's": ["autograd_grad"]},
        rules=_rules,
        config=_MANY_COMPILES,
        # By design the replay of a CUDA graph overwrites what an earlier one returned.
        not_on_pipelines=["cudagraphs"],
        around_call=lambda caller, call: _twice(caller, call, own_backward=False),
        jax_before=_twice_in_jax,
    ),
    Action(
        "micro_batches",
        "Each has a backward pass of its own, and the gradients accumulate",
        phrase="accumulation over micro-batches",
        properties=["rounds"],
        rate=3,
        group=WRAPPERS,
        conflicts={
            **_CONFLICTS,
            "the first call has a plain backward pass": OTHER_PASSES,
            "the first backward pass would run under it": ["autocast", "outer_saved_hooks"],
            "the first backward's effects would come before the second call's": ["effect"],
        },
        rules=_rules,
        config=_MANY_COMPILES,
        not_on_pipelines=["cudagraphs"],
        # A first pass may leave as `.grad` a view of the cotangent, which the second would then add to.
        initial_grad="zeros",
        around_call=lambda caller, call: _twice(caller, call, own_backward=True),
        jax_before=_twice_in_jax,
    ),
]
