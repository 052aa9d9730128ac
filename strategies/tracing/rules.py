"""The rules that hold for a program as a whole. Those of one construct are in its declaration."""

from collections.abc import Iterator

from ..constructs.registry import CONFLICTS, CONSTRUCTS, backward_pass, features
from ..ir.facts import Facts
from ..ir.program import Program, caller_steps, callers_values
from ..ir.steps import Block, Call, reads, walk
from ..ops import OPS

# Python refuses source that is nested much deeper.
_MAX_DEPTH = 12


def broken_rules(program: Program, facts: Facts) -> Iterator[str]:
    if any(len(inside) > _MAX_DEPTH for _, inside in walk(program.steps)):
        yield f"its regions are nested more than {_MAX_DEPTH} deep"
    found = features(program, facts)
    for name in sorted(found):
        for other in sorted(found.intersection(CONFLICTS[name])):
            yield f"{name} and {other} are incompatible: {CONFLICTS[name][other]}"
    yield from _of_the_caller(program)
    outputs = [facts.values[name] for name in program.outputs]
    if "loss" not in found and any(value.requires_grad and not value.has_history for value in outputs):
        yield "a view taken under no_grad gets a cotangent only through a loss"
    for name in sorted(found):
        yield from CONSTRUCTS[name].rules(program, facts, found)


def _of_the_caller(program: Program) -> Iterator[str]:
    places = {"before": program.steps[:1], "after": program.steps[-1:]}
    for step, inside in walk(program.steps):
        if isinstance(step, Block) and step.kind in places and not any(step is s for s in places[step.kind]):
            yield f"the steps {step.kind} the call are out of place"
        if not set(inside).isdisjoint(places) and not isinstance(step, Call):
            yield "the caller's steps are ops, not regions"
    if any(
        OPS[call.op].kind not in ("view", "hook") and call.op != "clone" for call in caller_steps(program, "before")
    ):
        yield "before the call, the caller only takes views and sets hooks"
    after = caller_steps(program, "after")
    if any(OPS[call.op].kind not in ("write", "hook") for call in after):
        yield "after the call, the caller only writes and sets hooks"
    if not set(reads(after)) <= {*callers_values(program), *program.outputs}:
        yield "the caller uses a value that the model does not return"
    if after and backward_pass(program).in_model:
        yield "the caller cannot act before a backward pass that the model runs"
