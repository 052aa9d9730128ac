"""What else the caller does."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...ir.edits import tidy, with_schedule
from ...ir.facts import Facts
from ...ir.program import Program, caller_steps, callers_values, model_arguments, model_steps
from ...ir.steps import calls, defined, reads
from ...ir.text import function, indented
from ...ops import OPS
from ..construct import Action, Construct, Lines
from .families import WITH_STATE
from .regions.checkpoint import IMPORT_CHECKPOINT

if TYPE_CHECKING:
    from ...generate.builder import Builder
    from ...generate.choices import Choices

_KEEP_SAVED = [
    "saved = []",
    "pack = lambda t: saved.append(t.detach()) or len(saved) - 1",
    "with torch.autograd.graph.saved_tensors_hooks(pack, lambda at: saved[at]):",
]
# PyTorch keeps some settings in context variables, which a new thread would not inherit.
_ON_A_THREAD = "ThreadPoolExecutor().submit(contextvars.copy_context().run, backward).result()"
# Compiled code may have saved other tensors than eager.
_MODIFIED = "has been modified by an inplace operation"


def _on_a_thread(lines: Lines) -> Lines:
    # `autograd.grad` assigns its gradients, which the thread must hand back.
    gradients, assigns, value = lines[-1].partition(" = ") if lines[-1].startswith("[") else ("", "", "")
    body = [*lines[:-1], f"return {value}"] if assigns else lines
    return [*function("backward", [], body), "", gradients + assigns + _ON_A_THREAD]


def _outer_checkpoint_rules(program: Program, facts: Facts, _: set[str]) -> Iterator[str]:
    theirs = set(map(facts.identity, callers_values(program)))
    if any(OPS[c.op].kind == "hook" and facts.identity(c.args[0]) in theirs for c in calls(model_steps(program))):
        yield "the model would set its hook on the caller's tensor again"


def _does(program: Program, kind: str, *places: str) -> bool:
    return any(OPS[call.op].kind == kind for place in places for call in caller_steps(program, place))


def _add_write(builder: Builder) -> None:
    theirs, visible = [*builder.pool.callers, *builder.outputs], builder.tracer.visible
    with builder.tracer.block("after"), builder.pool.hiding([name for name in visible if name not in theirs]):
        attempts = (builder.call("write", [name for name in visible if name in theirs]) for _ in range(3))
        builder.after += next(filter(None, attempts), [])


def _add_hooks(builder: Builder) -> None:
    """On the caller's own tensors, or on a value of the model, which then has to return it."""
    visible, callers = builder.tracer.visible, builder.pool.callers
    for _ in range(builder.choices.integer(2, 4)):
        if builder.choices.chance(50) or "inner_backward" in builder.swarm.focus:
            with builder.tracer.block("before"):
                builder.before += builder.call("hook", [name for name in visible if name in callers])
        else:
            with builder.tracer.block("after"):
                hooks = builder.call("hook", [name for name in visible if name not in callers])
            builder.after += hooks
            builder.outputs += [name for name in reads(hooks) if name not in builder.outputs]
        builder.pool.unread = []


def _add_second_head(builder: Builder) -> None:
    """An output whose input nothing else reaches."""
    if builder.choices.chance(50):
        builder.steps += builder.call("pointwise", [builder.pool.new_input(builder.pool.new_shape(), "input")])


def _with_unused_output(program: Program, facts: Facts, choices: Choices) -> Iterator[Program]:
    for among in (program.outputs[-1:] if choices.chance(50) else (), defined(program.steps)):
        for name in choices.rotated([name for name in among if facts.values[name].has_history]):
            outputs = program.outputs if name in program.outputs else (*program.outputs, name)
            yield tidy(with_schedule(replace(program, outputs=outputs), unused=(name,)))


def _unused_output_rules(program: Program, *_: object) -> Iterator[str]:
    if not set(program.schedule.unused) <= set(program.outputs):
        yield "an unused output is no output"


def _with_overwrite(program: Program, _: Facts, choices: Choices) -> Iterator[Program]:
    return (with_schedule(program, overwritten=spec.name) for spec in choices.rotated(program.inputs))


def _overwrite_rules(program: Program, facts: Facts, _: set[str]) -> Iterator[str]:
    name = program.schedule.overwritten
    tensors = {spec.name for spec in program.inputs if spec.is_operand}.intersection(model_arguments(program))
    if name not in tensors or any(name in facts.lineage(output) for output in program.outputs):
        yield f"{name} is not an input that only the backward could miss"


CONSTRUCTS = [
    Construct(
        "caller_write",
        "A write to an input or an output between the two passes",
        rate=7,
        needs=["write"],
        after_outputs=_add_write,
        callers_ops=[("after", "write")],
        present=lambda program, _: _does(program, "write", "after"),
        may_refuse=[_MODIFIED],
    ),
    Construct(
        "caller_hook",
        "Hooks on inputs and outputs",
        rate=9,
        needs=["hook"],
        after_outputs=_add_hooks,
        callers_ops=[("before", "hook"), ("after", "hook")],
        present=lambda program, _: _does(program, "hook", "before", "after"),
    ),
    Construct(
        "unused_output",
        "An output gets no cotangent",
        phrase="an unused output",
        rate=6,
        after_body=_add_second_head,
        add=_with_unused_output,
        departures=lambda program: [with_schedule(program, unused=(name,)) for name in dict.fromkeys(program.outputs)],
        remove=lambda program: with_schedule(program, unused=()),
        present=lambda program, _: program.schedule.unused,
        rules=_unused_output_rules,
    ),
    Construct(
        "overwrite",
        "An input is overwritten between the passes. Compiled code must refuse, or give the gradient all the same",
        phrase="an input overwritten before backward",
        rate=4,
        companions=["matmul"],
        add=_with_overwrite,
        departures=lambda program: [with_schedule(program, overwritten=spec.name) for spec in program.inputs],
        remove=lambda program: with_schedule(program, overwritten=None),
        present=lambda program, _: program.schedule.overwritten,
        conflicts={
            "nothing checks the version of a tensor kept so": [
                "stash",
                "saved_hooks",
                "outer_saved_hooks",
                "recompute",
            ],
            "eager code would read the overwritten input": ["outer_checkpoint", "eager_forward", "input_write"],
        },
        rules=_overwrite_rules,
        may_refuse=[_MODIFIED],
    ),
    Action("existing_grad", "`.grad` is set already", rate=7, initial_grad="ones"),
    Action(
        "thread",
        "The backward runs on another thread",
        properties=["no_dispatch_mode"],
        rate=2,
        not_on_pipelines=["cudagraphs"],
        imports=["import contextvars", "from concurrent.futures import ThreadPoolExecutor"],
        around_backward=_on_a_thread,
    ),
    Action(
        "outer_checkpoint",
        "A checkpoint around the compiled model",
        rate=2,
        conflicts={
            "the whole model runs again": ["input_write", "effect"],
            "each run updates the running statistics again": WITH_STATE,
            "only the innermost saved-tensor hooks apply": ["outer_saved_hooks", "recompute", "saved_hooks"],
        },
        not_on_pipelines=["torchscript", "cudagraphs"],
        rules=_outer_checkpoint_rules,
        imports=[IMPORT_CHECKPOINT],
        call="checkpoint(model, {}, use_reentrant=False)",
    ),
    Action(
        "outer_saved_hooks",
        "Saved-tensor hooks around the compiled model",
        rate=2,
        around_call=lambda _, lines: [*_KEEP_SAVED, *indented(lines)],
    ),
]
