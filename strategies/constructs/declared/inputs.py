"""Inputs. Each is a leaf, a parameter, a non-leaf, a constant, a buffer or a Python scalar."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...ir.edits import with_input, with_shape
from ...ir.program import Input, caller_steps
from ...ir.steps import defined
from ...ops.op import resized
from ..construct import Construct, Subclass
from .families import BASIC

if TYPE_CHECKING:
    from ...generate.builder import Builder


@dataclass(eq=False, kw_only=True)
class Layout(Construct):
    ranks: range
    # A format string that arranges a new tensor so, and whether the result is a view.
    source: str
    is_view: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.present = lambda program, _: any(self in layouts(spec) for spec in program.inputs)
        self.departures = lambda program: [with_input(program, self._given(spec)) for spec in program.inputs]

    def _given(self, spec: Input) -> Input:
        if not spec.is_operand:
            return spec
        spec = replace(spec, shape=(*[2] * (self.ranks.start - len(spec.shape)), *spec.shape))
        return replace(spec, transposed=True) if self.name == "transposed" else replace(spec, layout=self.name)


LAYOUTS = [
    Layout(
        "strided",
        "Every other element of its memory",
        percent=5,
        ranks=range(1, 7),
        source="{}.repeat_interleave(2, -1)[..., ::2]",
        is_view=True,
    ),
    Layout(
        "offset",
        "It starts partway into its memory",
        percent=4,
        ranks=range(7),
        source="{}[None].repeat_interleave(2, 0)[1]",
        is_view=True,
    ),
    Layout(
        "channels_last",
        "That memory format",
        percent=50,
        ranks=range(4, 5),
        source="{}.contiguous(memory_format=torch.channels_last)",
    ),
    Layout(
        "batch_swapped",
        "The two strides before its last are swapped, as for attention heads or a batch that comes second",
        percent=5,
        ranks=range(3, 7),
        source="{}.transpose(-3, -2).contiguous().transpose(-3, -2)",
    ),
    Layout(
        "transposed", "Its last two strides are swapped", percent=15, ranks=range(2, 7), source="{}.mT.contiguous().mT"
    ),
]


def layouts(spec: Input) -> list[Layout]:
    """In the order in which they apply."""
    names = [spec.layout, "transposed"] if spec.transposed else [spec.layout]
    return [layout for layout in reversed(LAYOUTS) if layout.name in names]


def laid_out(spec: Input) -> tuple[str, str]:
    """Format strings that arrange a new tensor in memory: one for a leaf too, and one that takes a view."""
    dense, view = "{}", ""
    for layout in layouts(spec):
        dense, view = (dense, layout.source) if layout.is_view else (layout.source.format(dense), view)
    return dense, view


def _add_aliases(builder: Builder) -> None:
    pool, choices = builder.pool, builder.choices
    # A new input may have any role, and is not the first argument.
    shared = [pool.new_input(pool.new_shape(1)) if choices.chance(35) else pool.inputs[0].name]
    with builder.tracer.block("before"):
        for _ in range(choices.one_of([1, 1, 2, 3])):
            viewed = [choices.one_of(shared)]
            builder.before += (views := builder.call("view", viewed) or builder.call("view", viewed))
            shared += defined(views)
    pool.callers += shared[1:]
    pool.unread = list(dict.fromkeys([pool.inputs[0].name, *shared]))


def _add_empty_input(builder: Builder) -> None:
    pool = builder.pool
    shape = pool.shape(pool.inputs[0].name) or (2,)
    pool.unread.append(pool.new_input(resized(shape, builder.choices.integer(0, len(shape) - 1), 0)))
    builder.steps += builder.call("pointwise", pool.unread[-1:])


CONSTRUCTS = [
    *LAYOUTS,
    Construct(
        "aliased_inputs",
        "The caller also passes views of an input, or one tensor twice",
        phrase="aliased inputs",
        rate=9,
        companions=["input_write", "view"],
        first_input=lambda _, spec: replace(spec, shape=spec.shape or (2,)),
        before_body=_add_aliases,
        callers_ops=[("before", "view")],
        present=lambda program, _: defined(caller_steps(program, "before")),
    ),
    Construct(
        "empty",
        "An input has a dimension of size 0",
        rate=3,
        companions=["indexing", "matmul"],
        before_body=_add_empty_input,
        departures=lambda program: [with_shape(program, (0, 3))],
        present=lambda program, _: any(not spec.size for spec in program.inputs),
        group=Subclass.group,
        only_families=[*BASIC, "matmul", "indexing", "effect", "metadata", "nonlinearity", "special", "product"],
    ),
]
