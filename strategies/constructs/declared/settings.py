"""Settings of the compiler."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...ir.edits import with_flags, with_settings
from ...ir.program import Program, callers_values, dtypes
from ...ir.text import indented
from ..construct import Lines, Setting, requiring

if TYPE_CHECKING:
    from ....oracles.render.caller import Caller
    from ...generate.builder import Builder

# Inductor gives few kernels more candidate configs than this.
AUTOTUNE_CHOICES = 7


@dataclass(eq=False, kw_only=True)
class _MarkedDynamic(Setting):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.departures, self.departures_per_value = self._markings, 6
        self.add = lambda program, _, choices: choices.rotated(self._markings(program))
        self.remove = lambda program: with_settings(
            with_flags(program, set(program.settings.flags) - {self.name}), marked=None, marked_dim=0
        )

    def _markings(self, program: Program) -> list[Program]:
        program = with_flags(program, {*program.settings.flags, self.name})
        ranks = {spec.name: len(spec.shape) for spec in program.inputs if spec.is_operand and spec.shape}
        places: list[tuple[str | None, int]] = [(None, dim) for dim in range(max(ranks.values(), default=1))]
        places += [(name, dim) for name, rank in ranks.items() for dim in range(rank) if len(ranks) > 1]
        return [with_settings(program, marked=name, marked_dim=dim) for name, dim in places]


def _mark_dynamic(caller: Caller) -> Lines:
    values, settings = caller.facts.values, caller.program.settings
    ranks = {x: len(values[x].shape) for x in caller.arguments if x in values and values[x].shape}
    marked = [x for x in ranks if x == settings.marked] or ranks
    return [f"torch._dynamo.maybe_mark_dynamic({x}, {settings.marked_dim % ranks[x]})" for x in marked]


def _under_autocast(caller: Caller, call: Lines) -> Lines:
    tensor = next(name for name in callers_values(caller.program) if caller.facts.values[name].requires_grad)
    # Eager's selective checkpoint refuses to recompute a cast that the forward took from the cache.
    cache = ", cache_enabled=False" if any(each.name == "selective" for each in caller.constructs) else ""
    return [f"with torch.autocast({tensor}.device.type, torch.bfloat16{cache}):", *indented(call)]


def _autocast_rules(program: Program, *_: object) -> Iterator[str]:
    if dtypes(program) != {"float32"} or program.integers:
        yield "autocast is for float32 numbers"


def _add_layers(builder: Builder) -> None:
    """The partitioner weighs what to keep only among several results that are dear to compute again."""
    for family in ("matmul", "pointwise") * 3:
        if builder.swarm.allows(family):
            builder.steps += builder.call(family, builder.candidates()[-1:])


def _config(name: str, path: str, value: object, rate: int = 2, **more: Any) -> Setting:
    """One entry of PyTorch's config."""
    return Setting(name, f"`torch.{path} = {value}`", rate=rate, config={path: repr(value)}, **more)


_FORWARDS = "ways into compiled autograd"

CONSTRUCTS = [
    Setting(
        "dynamic",
        "`dynamic=True`",
        properties=["symbolic"],
        rate=8,
        add=lambda program, *_: [with_settings(program, dynamic=True)],
        remove=lambda program: with_settings(program, dynamic=False),
        present=lambda program, _: program.settings.dynamic,
        group="ways to dynamic shapes",
        set_up={"dynamic": True},
    ),
    _MarkedDynamic(
        "marked_dynamic",
        "A dimension of one argument, or of each, is marked dynamic",
        properties=["symbolic"],
        rate=3,
        group="ways to dynamic shapes",
        before_call=_mark_dynamic,
    ),
    Setting(
        "autocast",
        "bfloat16 autocast around the call",
        properties=["inexact"],
        rate=3,
        needs=["float32", "matmul"],
        conflicts={
            "autocast is for float32 numbers": ["bfloat16", "float16"],
            "some of its ops refuse mixed dtypes": ["cast", "effect"],
            "a compiled backward assumes the forward's autocast state by design": ["function", "create_graph"],
            "the backward would run under autocast": ["inner_backward", "func_grad", "vmap"],
        },
        rules=_autocast_rules,
        around_call=_under_autocast,
    ),
    Setting(
        "fullgraph",
        "`fullgraph=True`. A graph break is then `unsupported`, unless Dynamo calls it a bug",
        properties=["usual"],
        rate=8,
        conflicts={
            "it breaks the graph by design": [
                *("graph_break", "disable", "inner_backward", "saved_hooks", "branch", "ruled_function"),
                *("op:mark_dirty", "op:retain_grad", "op:backward_hooked", "op:hook_removed"),
            ],
            "the forward would not be compiled": ["eager_forward"],
        },
        set_up={"fullgraph": True},
    ),
    Setting(
        "capture_sizes",
        "Dynamo captures numbers and sizes that depend on the data, where it would break the graph",
        needs=["data_dependent"],
        rules=requiring("data_dependent"),
        config={f"_dynamo.config.capture_{each}": "True" for each in ("scalar_outputs", "dynamic_output_shape_ops")},
    ),
    Setting(
        "eager_forward",
        "Compiled autograd on a forward that is not compiled",
        properties=["slow"],
        rate=6,
        companions=["function", "hook", "checkpoint"],
        conflicts={"nothing would be compiled, or cached": ["no_compiled_autograd", "warm_cache", "new_formula"]},
        group=_FORWARDS,
        not_on_pipelines=["torchscript", "cudagraphs"],
        set_up={"forward": None},
    ),
    Setting(
        "traced_forward",
        "Compiled autograd on a forward that only Dynamo traces",
        properties=["slow"],
        rate=3,
        group=_FORWARDS,
        not_on_pipelines=["torchscript", "cudagraphs"],
        set_up={"forward": "eager"},
    ),
    Setting(
        "autograd_flag",
        "Compiled autograd by `torch._dynamo.config.compiled_autograd`",
        rate=2,
        needs=["inner_backward"],
        conflicts={"they are opposites": ["no_compiled_autograd"]},
        group=_FORWARDS,
        rules=requiring("inner_backward"),
        config={"_dynamo.config.compiled_autograd": "True"},
        set_up={"compiled_autograd": False},
        configures="compiled_autograd",
    ),
    Setting(
        "no_compiled_autograd", "The pipeline runs without compiled autograd, and if that passes with it too", rate=5
    ),
    Setting(
        "trace_autograd_ops",
        "Dynamo traces `backward()`",
        rate=3,
        needs=["inner_backward"],
        companions=["caller_hook", "no_compiled_autograd"],
        rules=requiring("inner_backward"),
        since_torch=(2, 11),
        config={"_dynamo.config.trace_autograd_ops": "True"},
    ),
    _config("memory_budget_0", "_functorch.config.activation_memory_budget", 0.0, rate=3, group="memory budgets"),
    _config(
        "memory_budget_half",
        "_functorch.config.activation_memory_budget",
        0.5,
        group="memory budgets",
        opening_body=_add_layers,
    ),
    _config("aggressive_recomputation", "_functorch.config.aggressive_recomputation", True),
    _config("no_donated_buffers", "_functorch.config.donated_buffer", False),
    _config("no_view_replay", "_functorch.config.view_replay_for_aliased_outputs", False),
    _config("no_pattern_matcher", "_inductor.config.pattern_matcher", False),
    _config("no_inplace_buffers", "_inductor.config.inplace_buffers", False),
    _config("no_fusion", "_inductor.config.max_fusion_size", 1, group="fusion settings"),
    _config("aggressive_fusion", "_inductor.config.aggressive_fusion", True, group="fusion settings"),
    _config("no_unrolled_reductions", "_inductor.config.unroll_reductions_threshold", 1),
    Setting(
        "build_kernels",
        "Without a GPU, [Triton's real compiler](gpu.md#kernels-that-do-not-build) builds the kernels too",
        percent=15,
        # The interpreter takes any mix of types, and Triton's compiler does not.
        implied_by=["cast", "autocast", "bfloat16", "float16"],
    ),
    Setting(
        "autotune_choice",
        "Each Triton kernel runs its first to seventh candidate config, so block sizes and masks vary",
        percent=60,
        add=lambda program, _, choices: [with_settings(program, autotune_choice=choices.integer(1, AUTOTUNE_CHOICES))],
        remove=lambda program: with_settings(program, autotune_choice=0),
        present=lambda program, _: program.settings.autotune_choice,
    ),
]
