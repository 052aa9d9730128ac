"""An earlier call. It also differs in its Python scalars. [Mostly](training.md#several-calls) both are compared."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...ir.edits import swap, with_actions, with_schedule, with_usual_variation
from ...ir.facts import Facts
from ...ir.program import Input, Program
from ...ir.steps import Block, Call, walk
from ...ir.text import indented
from ...ops import OPS
from ...ops.stateful.custom import WAVE_EDITS
from ...ops.stateful.unusual import SET_GLOBALS
from ..construct import Action, EarlierCall, Lines, requiring
from .backward_passes import IN_MODEL_PASSES
from .families import WITH_STATE

if TYPE_CHECKING:
    from ....oracles.render.caller import Caller
    from ...generate.builder import Builder

_LEARNING_RATE = 0.125
_DISK_CACHES = {
    "_inductor.config.fx_graph_cache": "True",
    "_functorch.config.enable_autograd_cache": "True",
    # So that only this run's first call has filled them.
    "compiler.config.cache_key_tag": "os.urandom(8).hex()",
}
_FORGET = "torch._dynamo.reset_code_caches()"


@dataclass(eq=False, kw_only=True)
class _OfOneInput(EarlierCall):
    """The program's schedule may say which input differs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.departures, self.departures_per_value = self._variations, 3
        self.add = lambda program, _, choices: choices.rotated(self._variations(program))
        self.remove = self._without

    def _variations(self, program: Program) -> list[Program]:
        """One for each earlier call that differs from the observed one."""
        usual = with_actions(program, {*program.schedule.actions, self.name})
        others = (
            with_schedule(usual, varied=spec.name, varied_dim=dim, varied_by=by)
            for spec in program.inputs
            for dim in range(len(spec.shape) or 1)
            for by in (1, -1)
            if spec.is_operand
        )
        found: dict[tuple[Input, ...], Program] = {}
        for candidate in (usual, *others):
            found.setdefault(self.vary(candidate).inputs, candidate)
        return [candidate for inputs, candidate in found.items() if inputs != program.inputs] or [usual]

    def _without(self, program: Program) -> Program:
        if self.name not in program.schedule.actions:
            return program
        return with_usual_variation(with_actions(program, set(program.schedule.actions) - {self.name}))


def _varied(program: Program) -> Input | None:
    return next((spec for spec in program.inputs if spec.name == program.schedule.varied and spec.is_operand), None)


def _with_other_length(program: Program) -> Program:
    """It changes wherever it occurs, so that operands still fit. By default the longest grows."""
    schedule, spec = program.schedule, _varied(program)
    length, by = max((size for spec in program.inputs if spec.is_operand for size in spec.shape), default=0), 1
    if spec and spec.shape:
        length, by = spec.shape[schedule.varied_dim % len(spec.shape)], schedule.varied_by
    # No input becomes empty, which only some ops take.
    other = length + by if length + by > 0 else length

    def changed(spec: Input) -> Input:
        return replace(spec, shape=tuple(other if size == length else size for size in spec.shape))

    return replace(program, inputs=tuple(changed(spec) if spec.is_operand else spec for spec in program.inputs))


def _with_other_strides(program: Program) -> Program:
    """By default, of every input."""
    only = _varied(program)
    return replace(program, inputs=tuple(_restrided(x) if only in (None, x) else x for x in program.inputs))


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


def _with_other_requires_grad(program: Program) -> Program:
    """By default, the last input that needs a gradient needed none."""
    spec = _varied(program) or next((spec for spec in reversed(program.inputs) if spec.requires_grad), None)
    # A non-leaf, because the model may write it.
    role = "constant" if spec and spec.requires_grad else "activation"
    return replace(program, inputs=tuple(replace(x, role=role) if x is spec else x for x in program.inputs))


def _with_other_formula(lines: Lines) -> Lines:
    return [WAVE_EDITS[0], "try:", *indented(lines), "finally:", *indented(WAVE_EDITS[1:]), _FORGET]


def _with_other_globals(lines: Lines) -> Lines:
    return [SET_GLOBALS.format(2), "try:", *indented(lines), "finally:", *indented([SET_GLOBALS.format(3)])]


def _in_eval_mode(caller: Caller, *_: Lines) -> Lines:
    modules = [name for name in caller.arguments if name.startswith("module")]
    # Some of them are variances.
    return [line for module in modules for line in (f"for buffer in {module}.eval().buffers():", "    buffer.abs_()")]


def _add_stateful_module(builder: Builder) -> None:
    if ops := [op for op in OPS.values() if op.has_state and builder.can_use(op)]:
        builder.steps += builder.apply(builder.choices.one_of(ops), builder.candidates())


def _has_statistics(program: Program, _: Facts, found: set[str]) -> Iterator[str]:
    if found.isdisjoint(WITH_STATE):
        yield "no module of it differs between training and evaluation"


def _without_gradients(name: str, doc: str, context: str) -> EarlierCall:
    return EarlierCall(
        name,
        doc,
        rate=2,
        conflicts={
            "a tensor without a gradient takes no hook": ["hook", "op:backward_hooked"],
            "the earlier call has no backward pass": [*IN_MODEL_PASSES, "micro_batches"],
            "a subclass cannot be made so": ["dtensor", "jagged", "ddp", "fsdp"] if "inference" in name else [],
        },
        around_earlier=lambda lines: [f"with {context}:", *indented(lines)],
        has_backward=False,
    )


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
    _OfOneInput(
        "new_shapes", "Some length was longer or shorter", properties=["symbolic"], rate=4, vary=_with_other_length
    ),
    _OfOneInput(
        "new_strides", "One input or all had other strides", properties=["symbolic"], rate=3, vary=_with_other_strides
    ),
    EarlierCall(
        "new_aliasing",
        "Its inputs shared no memory",
        rate=2,
        needs=["aliased_inputs"],
        rules=requiring("aliased_inputs"),
        vary=_unaliased,
    ),
    _OfOneInput(
        "new_requires_grad", "One input differed in needing a gradient", rate=2, vary=_with_other_requires_grad
    ),
    _without_gradients("new_grad_mode", "It ran under `no_grad`, as validation does", "torch.no_grad()"),
    _without_gradients("new_inference_mode", "It ran under `inference_mode`", "torch.inference_mode()"),
    EarlierCall(
        "new_globals",
        "The numbers that the model reads from outside were others",
        rate=2,
        needs=["op:times_global"],
        rules=requiring("op:times_global"),
        around_earlier=_with_other_globals,
    ),
    EarlierCall(
        "new_module_mode",
        "Its modules were in the other of training and evaluation mode",
        rate=2,
        needs=["module"],
        companions=["eval_mode"],
        opening_body=_add_stateful_module,
        rules=_has_statistics,
        vary=lambda program: with_actions(program, set(program.schedule.actions) ^ {"eval_mode"}),
    ),
    Action(
        "eval_mode",
        "The modules of the observed call are in evaluation mode",
        properties=["beyond_jax"],
        rate=1,
        needs=["module"],
        opening_body=_add_stateful_module,
        rules=_has_statistics,
        before=_in_eval_mode,
    ),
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
        # From the second trial on it runs the graph of the trial before, and Dynamo guards on no formula.
        is_compared=False,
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
