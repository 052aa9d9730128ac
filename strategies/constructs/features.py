"""The name of every construct, which constructs a program holds, and which cannot meet."""

import difflib
from collections.abc import Iterable, Iterator
from typing import get_args

from ..ir.facts import Facts
from ..ir.program import (
    SMALL,
    Action,
    Block,
    Call,
    Checkpoint,
    EarlierCall,
    Flag,
    Function,
    Pass,
    Program,
    Step,
    Style,
    SubclassName,
    caller_steps,
    defined,
    model_steps,
    walk,
)
from ..ops import FAMILIES, FAMILY_OF, OPS

PASSES: tuple[Pass, ...] = get_args(Pass)
EARLIER_CALLS: tuple[EarlierCall, ...] = get_args(EarlierCall)
SUBCLASS_NAMES: tuple[SubclassName, ...] = get_args(SubclassName)
REGIONS = ("checkpoint", "function", "no_grad", "saved_hooks")
SYMBOLIC = ("dynamic", "marked_dynamic", "new_shapes", "new_strides")
CACHED = ("warm_cache", "new_formula")
LAYOUTS = ("transposed", "strided", "offset", "channels_last")
# A variant, and the construct that it is a variant of.
PARENTS = {
    **dict.fromkeys(["reentrant", "selective", "nested_checkpoint", "recompute"], "checkpoint"),
    **dict.fromkeys(["stash", *get_args(Style)], "function"),
    **{f"op:{op}": family for op, family in FAMILY_OF.items()},
    "input_write": "write",
}
NAMES = [
    *FAMILIES,
    *REGIONS,
    *LAYOUTS,
    *("large", "empty"),
    *("aliased_inputs", "caller_hook", "caller_write", "unused_output", "overwrite"),
    *get_args(Action),
    *("dynamic", "autotune_choice", "float32", "bfloat16", "float16"),
    *get_args(Flag),
    *PARENTS,
]

_BY_CALLER = "caller_hook caller_write overwrite thread outer_checkpoint outer_saved_hooks recompute optimizer_step"
_IN_GRAD = "op:accumulated_scale op:accumulated_watch op:retain_grad existing_grad optimizer_step"
_REFUSED_BY_FUNC = """
    checkpoint saved_hooks hook module_hook custom_op effect graph_break branch metadata stash unmaterialized
    input_write aliased_inputs existing_grad eager_forward op:as_strided new_requires_grad
"""
_NOT_ON_SUBCLASSES = """
    func_grad vmap autocast unmaterialized recompute optimizer_step op:hook_watch op:accumulated_watch op:as_strided
"""
_OTHER_LAYOUTS = "strided offset transposed new_shapes new_strides"
_SAME_ROW = [
    PASSES,
    EARLIER_CALLS,
    (*SUBCLASS_NAMES, "large", "empty"),
    ("memory_budget_0", "memory_budget_half"),
    ("no_fusion", "aggressive_fusion"),
]
_SAME_ROW += [("eager_forward", "traced_forward", "autograd_flag"), ("dynamic", "marked_dynamic")]
_CANNOT_MEET = {
    "func_grad vmap": f"{_REFUSED_BY_FUNC} {_BY_CALLER}",
    # A batch has other strides, on which views and writes depend.
    "vmap": "write random op:view op:channels_last op:times_scalar op:plus_scalar",
    "inner_backward": "input_write eager_forward op:retain_grad " + _BY_CALLER.replace("caller_hook", ""),
    "autograd_grad": f"reentrant thread {_IN_GRAD}",
    "create_graph": f"reentrant selective effect hook module_hook custom_op unmaterialized overwrite {_IN_GRAD}",
    # A second pass finds saved buffers changed, and a selective checkpoint spent.
    "per_output retain_graph": "op:tally op:accumulate selective unmaterialized optimizer_step",
    "optimizer_step": "input_write effect hook caller_write overwrite existing_grad outer_checkpoint cast",
    # The whole model runs again.
    "outer_checkpoint": "input_write effect hook caller_write outer_saved_hooks recompute saved_hooks",
    # Nothing checks the version of a tensor that is kept in these ways.
    "overwrite": "stash saved_hooks outer_saved_hooks recompute outer_checkpoint eager_forward input_write",
    "eager_forward": "no_compiled_autograd nested_checkpoint warm_cache new_formula",
    "autograd_flag": "no_compiled_autograd",
    "own_op": "func_grad vmap create_graph",
    "float32": "bfloat16 float16",
    "bfloat16": "float16",
    # The reentrant form hands on cotangents of its own making, and compiled code by design does not.
    "reentrant": "unmaterialized op:by_contiguity",
    # The float64 reference would draw other numbers.
    "random": "float32 bfloat16 float16 autocast",
    "cast": "bfloat16 float16",
    # Some ops refuse mixed dtypes, and a compiled backward assumes the forward's autocast state by design.
    "autocast": "bfloat16 float16 function cast effect create_graph inner_backward func_grad vmap",
    # The reentrant form would reach a module's parameters in a pass of its own, and torch.func not at all.
    "module": "reentrant func_grad vmap",
    # Each run updates the running statistics again.
    "op:nn_batchnorm1d op:nn_batchnorm2d": "outer_checkpoint create_graph",
    # The order of a long sum matters too much in fewer bits.
    "large": "float32 bfloat16 float16 new_shapes",
    " ".join(SUBCLASS_NAMES): _NOT_ON_SUBCLASSES,
    "jagged": f"non_differentiable {_OTHER_LAYOUTS} aliased_inputs existing_grad marked_dynamic",
    # The partitioner saves what these give by design, or the region does not compile whole.
    "recompute": "selective random effect graph_break custom_op saved_hooks",
}
# These go with no family of ops but the ones listed.
_BASIC = "pointwise reduction view write hook graph_break"
_ONLY_WITH = {
    "two_tensor": f"{_BASIC} matmul indexing nonlinearity product norm convolution pooling padding",
    "dtensor": f"{_BASIC} matmul",
    "jagged": "pointwise graph_break",
    "large": f"{_BASIC} effect metadata nonlinearity statistic norm sorting",
    "empty": f"{_BASIC} matmul indexing effect metadata nonlinearity special product",
}


def _conflicts() -> dict[str, set[str]]:
    pairs = [(a, b) for firsts, seconds in _CANNOT_MEET.items() for a in firsts.split() for b in seconds.split()]
    pairs += [(a, b) for row in _SAME_ROW for a in row for b in row if a != b]
    pairs += [(a, b) for a, families in _ONLY_WITH.items() for b in FAMILIES if b not in families.split()]
    pairs += [(f"op:{op.name}", b) for op in OPS.values() for b in op.lacks.split() if b != "torchscript"]
    table: dict[str, set[str]] = {name: set() for name in NAMES}
    for a, b in pairs:
        table[a].add(b)
        table[b].add(a)
    return table


CONFLICTS = _conflicts()


def resolve(name: str) -> str:
    """A name as a user types it. An op that shares its name with a construct is `op:NAME`."""
    for candidate in (name, f"op:{name}"):
        if candidate in NAMES:
            return candidate
    guess = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, [*NAMES, *OPS], 1))
    raise ValueError(f"there is no construct or op named {name!r}{guess}")


def held(**names: object) -> set[str]:
    return {name for name, holds in names.items() if holds}


def features(program: Program, facts: Facts) -> set[str]:
    schedule, before = program.schedule, caller_steps(program, "before")
    kinds = {OPS[call.op].kind for call in caller_steps(program, "after")}
    found = {program.dtype, *schedule.actions, *program.settings.flags, *features_of_steps(program.steps)}
    found |= {spec.layout for spec in program.inputs}
    found |= held(
        transposed=any(spec.transposed for spec in program.inputs),
        large=any(spec.size > SMALL for spec in program.inputs),
        empty=any(not spec.size for spec in program.inputs),
        input_write=any(spec.is_operand and facts.values[spec.name].written for spec in program.inputs),
        aliased_inputs=defined(before),
        caller_hook="hook" in kinds or any(OPS[call.op].kind == "hook" for call in before),
        caller_write="write" in kinds,
        unused_output=schedule.unused,
        overwrite=schedule.overwritten,
        dynamic=program.settings.dynamic,
        autotune_choice=program.settings.autotune_choice,
    )
    steps = model_steps(program)
    all_checkpointed = len(steps) == 1 and isinstance(steps[0], Checkpoint)
    if all_checkpointed and "outer_saved_hooks" in found and found.isdisjoint(CONFLICTS["recompute"]):
        found.add("recompute")
    return found - {"float64", "dense"}


def features_of_steps(steps: Iterable[Step]) -> Iterator[str]:
    for step, inside in walk(steps):
        match step:
            case Call():
                yield from (f"op:{step.op}", FAMILY_OF[step.op])
            case Checkpoint():
                nested, selective = "checkpoint" in inside, step.policy != "save_nothing"
                yield from held(
                    checkpoint=True, reentrant=step.reentrant, selective=selective, nested_checkpoint=nested
                )
            case Function():
                yield from {*held(function=True, stash=step.stash), *step.styles}
            case Block() if step.kind in REGIONS:
                yield step.kind
