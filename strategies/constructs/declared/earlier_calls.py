"""An earlier call. It also differs in its Python scalars, and only the last call is compared."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...ir.edits import swap
from ...ir.facts import Facts
from ...ir.program import Input, Program
from ...ir.steps import Block, Call, walk
from ...ir.text import indented
from ...ops import OPS
from ...ops.stateful.custom import WAVE_EDITS
from ..construct import Action, EarlierCall, Lines, requiring

if TYPE_CHECKING:
    from ....oracles.render.caller import Caller

_LEARNING_RATE = 0.125
_DISK_CACHES = {
    "_inductor.config.fx_graph_cache": "True",
    "_functorch.config.enable_autograd_cache": "True",
    # So that only this run's first call has filled them.
    "compiler.config.cache_key_tag": "os.urandom(8).hex()",
}
_FORGET = "torch._dynamo.reset_code_caches()"


def _longer(program: Program) -> Program:
    longest = max((size for spec in program.inputs if spec.is_operand for size in spec.shape), default=0)
    return replace(program, inputs=tuple(_grown(spec, longest) for spec in program.inputs))


def _grown(spec: Input, length: int) -> Input:
    return replace(spec, shape=tuple(size + (size == length) for size in spec.shape)) if spec.is_operand else spec


def _restrided(spec: Input) -> Input:
    if not spec.is_operand or not spec.shape:
        return spec
    if spec.transposed or spec.layout != "dense":
        return replace(spec, transposed=False, layout="dense")
    return replace(spec, transposed=True) if len(spec.shape) > 1 else replace(spec, layout="strided")


def _unaliased(program: Program) -> Program:
    first = program.steps[0] if program.steps else None
    views = first.steps if isinstance(first, Block) and first.kind == "before" else ()
    for number, view in enumerate(views, 9000):
        if isinstance(view, Call) and view.out:
            program = swap(program, view, replace(view, out=f"t{number}"), Call("clone", (f"t{number}",), view.out))
    return program


def _with_a_constant(program: Program) -> Program:
    last = [spec for spec in program.inputs if spec.requires_grad][-1]
    return replace(program, inputs=tuple(replace(s, role="constant") if s is last else s for s in program.inputs))


def _with_other_formula(lines: Lines) -> Lines:
    return [WAVE_EDITS[0], "try:", *indented(lines), "finally:", *indented(WAVE_EDITS[1:]), _FORGET]


def _step_of_sgd(caller: Caller, call: Lines, backward: Lines) -> Lines:
    optimizer = f"optimizer = torch.optim.SGD([{', '.join(caller.gradients)}], lr={_LEARNING_RATE})"
    again = [line for leaf in caller.gradients for line in caller.setting_grad(leaf)]
    return [optimizer, *call, *backward, "optimizer.step()", "optimizer.zero_grad()", *again]


def _step_of_sgd_in_jax(caller: Caller, call: Lines, backward: Lines) -> Lines:
    trained = [spec.name for spec in caller.program.inputs if spec.requires_grad]
    return [*call, *backward, *(f"{x} = {x} - {_LEARNING_RATE} * {x}_grad" for x in trained)]


def _second_call_rules(program: Program, facts: Facts, _: set[str]) -> Iterator[str]:
    leaves = {spec.name for spec in program.inputs if spec.role != "activation"}
    for step, inside in walk(program.steps):
        kind = OPS[step.op].kind if isinstance(step, Call) else None
        if kind == "hook" and facts.identity(step.mentions()[0]) in leaves:
            yield "a hook on a leaf would carry over to the second call"
        if kind in ("log", "tally") and "checkpoint" in inside and "backward" not in inside:
            yield "only eager would have repeated a checkpoint's effect before the second call"


CONSTRUCTS = [
    EarlierCall("new_shapes", "It had other shapes", properties=["symbolic"], rate=4, vary=_longer),
    EarlierCall(
        "new_strides",
        "It had other strides",
        properties=["symbolic"],
        rate=3,
        vary=lambda program: replace(program, inputs=tuple(map(_restrided, program.inputs))),
    ),
    EarlierCall(
        "new_aliasing",
        "Its inputs shared no memory",
        rate=2,
        needs=["aliased_inputs"],
        rules=requiring("aliased_inputs"),
        vary=_unaliased,
    ),
    EarlierCall("new_requires_grad", "One of its inputs needed no gradient", rate=2, vary=_with_a_constant),
    EarlierCall(
        "warm_cache",
        "It filled the disk caches, and Dynamo has forgotten it",
        rate=2,
        not_on_pipelines=["torchscript"],
        since_torch=(2, 11),
        config=_DISK_CACHES,
        configures="inductor",
        around_earlier=lambda lines: [*lines, _FORGET],
    ),
    EarlierCall(
        "new_formula",
        "It filled the disk caches while a custom op had another backward",
        rate=2,
        needs=["op:library_op"],
        companions=["no_compiled_autograd"],
        rules=requiring("op:library_op"),
        not_on_pipelines=["torchscript"],
        since_torch=(2, 11),
        config=_DISK_CACHES,
        configures="inductor",
        around_earlier=_with_other_formula,
    ),
    Action(
        "optimizer_step",
        "It was on the same tensors, and a step of SGD followed",
        properties=["rounds", "trains"],
        rate=2,
        group=EarlierCall.group,
        conflicts={"it would carry over to the second call": ["input_write", "overwrite"]},
        rules=_second_call_rules,
        # By design the replay of a CUDA graph overwrites what an earlier one returned.
        not_on_pipelines=["cudagraphs"],
        before=_step_of_sgd,
        jax_before=_step_of_sgd_in_jax,
    ),
]
