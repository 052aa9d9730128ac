"""Families of ops. [Ops](ops.md) lists the members."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...ir.steps import Step, arguments, defined
from ...ops import OPS, OWN
from ...ops.layers import recurrent
from ..construct import Construct, Names

if TYPE_CHECKING:
    from ...generate.builder import Builder

# The families that nearly everything works with.
BASIC = ("pointwise", "reduction", "view", "write", "hook", "graph_break")
TAKING_SCALARS = tuple(f"op:{op.name}" for op in OPS.values() if op.takes == "scalar")
# The modules that update their buffers.
WITH_STATE = tuple(f"op:{op.name}" for op in OPS.values() if op.has_state)
SUBCLASSES = ("two_tensor", "dtensor", "jagged")
# What conflicts with an op whose body the compiler captures as a subgraph.
NOT_WITH_SUBGRAPHS: dict[str, Names] = {
    "the forward would not reach it": ["eager_forward"],
    "torch.func has no rule for a subgraph": ["func_grad", "vmap"],
    "its body must keep one dtype": ["autocast", "mixed_dtypes"],
    "a subclass has no rule for it": SUBCLASSES,
}
_NOT_SCRIPTED = ["torchscript"]
_TRACING_RNNS = {"_dynamo.config.allow_rnn": "True"}


def _write(builder: Builder) -> list[Step]:
    """Writes through views are rare by chance, so most writes make their view first."""
    pool, swarm, choices = builder.pool, builder.swarm, builder.choices
    targets = [name for name in builder.candidates() if builder.tracer.writable(name)]
    steps: list[Step] = []
    if not builder.tracer.depth and swarm.allows("input_write"):
        if swarm.wants("input_write") and (theirs := [name for name in targets if name in pool.callers]):
            targets = theirs
        elif choices.chance(20):
            targets = [pool.new_writable_input(pool.new_shape())]
    if not targets:
        steps += builder.call("pointwise", builder.candidates())
        targets = defined(steps)
    views: list[Step] = []
    if targets and choices.chance(60):
        views = builder.call("view", targets)
        targets = defined(views) or targets
    hooks = builder.call("hook", targets) if "hook" in swarm.focus and choices.chance(40) else []
    steps += [*views, *hooks, *builder.write(targets)]
    if views and choices.chance(70):
        # Carry on from the base, which shows whether the write reached it.
        builder.consume(targets, arguments(views[0])[:1])
    return steps


# The layers have low weights, because a campaign also schedules each of their ops in turn.
CONSTRUCTS = [
    Construct("pointwise", "With neutral constants, and Python scalars as arguments", weight=54),
    Construct("reduction", "Over one dimension or all", properties=["common"], weight=24),
    Construct("matmul", "Matrix products", properties=["common"], weight=15),
    Construct("indexing", "With the scatter family", properties=["common"], weight=27),
    Construct("view", "Also `detach`, and ops that may return their operand", properties=["common"], weight=45),
    Construct("write", "In-place ops, mostly through a view", properties=["common"], weight=36, generate=_write),
    Construct(
        "input_write",
        "Such a write to one of the caller's tensors",
        variant_of="write",
        percent=15,
        first_input=lambda _, spec: replace(spec, role="activation"),
        before_body=lambda builder: builder.steps.extend(_write(builder)),
        present=lambda program, facts: any(x.is_operand and facts.values[x.name].written for x in program.inputs),
    ),
    Construct(
        "effect",
        "Ops that log a tensor, marked as effectful in either of PyTorch's two ways, and buffer updates",
        properties=["common"],
        weight=28,
        not_on_pipelines=_NOT_SCRIPTED,
    ),
    Construct("convolution", "With transposition, groups and dilation", weight=7),
    Construct("pooling", "Fixed and adaptive", weight=7),
    Construct("resampling", "Interpolation and sampling on a grid", weight=7),
    Construct("attention", "`scaled_dot_product_attention`, and as Inductor's patterns match it written out", weight=7),
    Construct(
        "module",
        "`nn.Module`s that the caller passes in. They may share parameters and statistics, or be called twice",
        weight=4,
        conflicts={"the reentrant form would reach its parameters in a pass of its own": ["reentrant"]},
        not_on_pipelines=_NOT_SCRIPTED,
    ),
    Construct("norm", "Normalisation layers, norms and distances", weight=4),
    Construct("nonlinearity", "Activations", weight=2),
    Construct("special", "Rarer elementwise functions", weight=2),
    Construct("product", "Fused products", weight=2),
    Construct("lookup", "Embeddings and reducing scatters", weight=2),
    Construct("statistic", "Scans, and reductions over several dimensions", weight=2),
    Construct("sorting", "`sort` and its kin", weight=2),
    Construct("padding", "Every mode of `pad`", weight=2),
    Construct("criterion", "Losses", weight=2, not_on_pipelines=_NOT_SCRIPTED),
    Construct("metadata", "In-place changes of shape or history", rate=6, weight=1, companions=["caller_write"]),
    Construct(
        "hook",
        "Tensor and post-accumulate hooks that change or only watch a gradient, and `retain_grad`",
        rate=11,
        weight=1,
        companions=["write"],
        not_on_pipelines=_NOT_SCRIPTED,
    ),
    Construct("module_hook", "A module's forward and backward hooks", rate=3, weight=1, not_on_pipelines=_NOT_SCRIPTED),
    Construct(
        "custom_op",
        "`torch.library` ops, `mark_dirty` Functions, and a Triton kernel in both passes",
        rate=7,
        weight=1,
        companions=["input_write"],
        not_on_pipelines=_NOT_SCRIPTED,
    ),
    Construct("graph_break", "`torch._dynamo.graph_break()`", rate=7, weight=1, not_on_pipelines=_NOT_SCRIPTED),
    Construct(
        "random",
        "`rand`, `dropout`, `rrelu` and an unused draw",
        properties=["only_in_focus", "inexact"],
        rate=8,
        weight=1,
        companions=["checkpoint", "memory_budget_0", "traced_forward"],
        conflicts={"the float64 reference would draw other numbers": ["float32", "bfloat16", "float16", "autocast"]},
        not_on_pipelines=_NOT_SCRIPTED,
        before_call=lambda _: ["torch.manual_seed(0)"],
        # Without this, and the next one's, Inductor differs from eager by design.
        config={"_inductor.config.fallback_random": "True"},
        configures="decompositions",
    ),
    Construct(
        "cast",
        "A round trip through bfloat16, float16 or float8",
        properties=["inexact"],
        rate=4,
        weight=1,
        companions=["checkpoint", "memory_budget_0"],
        conflicts={"its rounding would be lost in the program's own": ["bfloat16", "float16"]},
        not_on_pipelines=_NOT_SCRIPTED,
        config={"_inductor.config.emulate_precision_casts": "True"},
        configures="decompositions",
    ),
    Construct(
        "branch",
        "Python that branches on `requires_grad`, or in a backward on contiguity",
        properties=["only_in_focus"],
        rate=4,
        weight=1,
        companions=["function", "metadata"],
        not_on_pipelines=_NOT_SCRIPTED,
    ),
    Construct(
        "ruled_function",
        "Functions with their own `jvp`, and a `vmap` rule that is generated or their own",
        phrase="a Function with its own rules",
        rate=2,
        weight=0,
        companions=["jvp", "inner_vmap"],
        not_on_pipelines=_NOT_SCRIPTED,
    ),
    Construct(
        "associative_scan",
        "Generic or pointwise, of a tensor or a pair",
        properties=["slow"],
        rate=2,
        weight=0,
        companions=["no_compiled_autograd"],
        conflicts={
            **NOT_WITH_SUBGRAPHS,
            "it would be unrolled hundreds of times in eager": ["large"],
        },
        not_on_pipelines=_NOT_SCRIPTED,
        since_torch=(2, 11),
    ),
    Construct(
        "collective",
        "Functional collectives, in either pass, with a simulated second rank",
        phrase="a collective",
        rate=4,
        weight=0,
        companions=["function", "checkpoint", "write"],
        not_on_pipelines=[*_NOT_SCRIPTED, "cudagraphs"],
        since_torch=(2, 14),
    ),
    Construct(
        "data_dependent",
        "Sizes that depend on the data: masks, `nonzero`, `item` and `repeat_interleave`",
        phrase="a size that depends on the data",
        properties=["slow"],
        rate=4,
        weight=0,
        companions=["capture_sizes", "fullgraph", "no_compiled_autograd"],
        not_on_pipelines=_NOT_SCRIPTED,
        since_torch=(2, 11),
    ),
    Construct("global_read", "A number in a global, an attribute or an item", weight=0, not_on_pipelines=_NOT_SCRIPTED),
    # Always in focus, where there are any.
    Construct(OWN, "[Your own ops](extending.md)", weight=0, not_on_pipelines=_NOT_SCRIPTED),
    # Ops that need more than their entry in the op table.
    Construct(
        "op:as_strided",
        "A view with any strides",
        properties=["only_in_focus"],
        rate=4,
        companions=["strided", "input_write"],
    ),
    *(
        Construct(f"op:{op.name}", "With `allow_rnn`, or Dynamo would leave it to eager", config=_TRACING_RNNS)
        for op in recurrent.OPS
    ),
    Construct("op:same", "One tensor passed twice", needs=["aliased_inputs"]),
    Construct("op:by_contiguity", "A backward that branches on contiguity", needs=["function"]),
    Construct(
        "op:triton_kernel",
        "In a custom op, because Dynamo cannot trace one in Triton's interpreter",
        since_torch=(2, 11),
    ),
]
