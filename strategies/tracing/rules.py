"""The rules that hold for a program as a whole. The tracer has those that hold for each step."""

from collections.abc import Iterator

from ..constructs.features import CONFLICTS, features
from ..ir.facts import Facts
from ..ir.program import (
    Block,
    Call,
    Function,
    Program,
    arguments,
    caller_steps,
    callers_values,
    model_arguments,
    reads,
    saved_for_backward,
    walk,
)
from ..ops import OPS


def broken_rules(program: Program, facts: Facts) -> Iterator[str]:
    found = features(program, facts)
    for name in sorted(found):
        yield from (f"{name} and {other} cannot meet" for other in sorted(found & CONFLICTS[name]))
    yield from _of_the_caller(program)
    yield from _of_the_schedule(program, facts, found)
    for step, _ in walk(program.steps):
        if isinstance(step, Function):
            yield from _of_a_function(step, program, facts)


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
    if after and program.schedule.backward_is_in_model:
        yield "the caller cannot act before a backward pass that the model runs"


def _of_the_schedule(program: Program, facts: Facts, found: set[str]) -> Iterator[str]:
    schedule, values = program.schedule, facts.values
    if not set(schedule.unused) <= set(program.outputs):
        yield "an unused output is no output"
    if "loss" not in found and any(values[x].requires_grad and not values[x].has_history for x in program.outputs):
        yield "a view taken under no_grad gets a cotangent only through a loss"
    if not found.isdisjoint(["autograd_flag", "trace_autograd_ops"]) and "inner_backward" not in found:
        yield "that setting is for a backward pass inside the model"
    if "autocast" in found and (program.dtype != "float32" or program.integers):
        yield "autocast is for float32 numbers"
    if "jagged" in found:
        first, *others = {spec.shape for spec in program.inputs if spec.role != "scalar"}
        if others or len(first) != 2 or first[0] < 2:
            yield "jagged inputs are matrices of one shape, with a row for each of two sequences"
    if "new_aliasing" in found and "aliased_inputs" not in found:
        yield "no inputs are aliased"
    if "new_formula" in found and "op:library_op" not in found:
        yield "no op has a formula to change"
    if name := schedule.overwritten:
        tensors = {spec.name for spec in program.inputs if spec.is_operand}.intersection(model_arguments(program))
        if name not in tensors or any(name in facts.lineage(output) for output in program.outputs):
            yield f"{name} is not an input that only the backward could miss"


def _of_a_function(step: Function, program: Program, facts: Facts) -> Iterator[str]:
    args, saved = set(arguments(step)), set(saved_for_backward(step))
    if "setup_context" in step.styles:
        returned_as_is = {name for result in step.results for name in (result, facts.same_object.get(result))} & args
        if not saved <= args | set(step.results) or saved & {
            *returned_as_is,
            *(step.results if returned_as_is else ()),
        }:
            yield "setup_context saves only arguments and new results"
    elif program.schedule.is_functional:
        yield "torch.func needs a Function with setup_context"
    if program.schedule.is_functional and any(out in facts.same_object for out in step.outs):
        yield "torch.func makes two tensors of one that a Function returns twice, and plain autograd does not"
    if "non_differentiable" in step.styles:
        *others, last = (facts.lineage(result)[-1] for result in step.results)
        if not others or last in others or last != step.results[-1] or last in args:
            yield "a non-differentiable result needs memory of its own, and another result"
