"""Extreme numbers. Inputs have them in one trial, which [is judged](judging.md#extreme-numbers) if it is defined."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...ir.program import Input, Program
from ...ir.steps import calls
from ...ops import OPS
from ..construct import Construct

if TYPE_CHECKING:
    from ...generate.builder import Builder
    from ...generate.choices import Choices
    from ...ir.facts import Facts


def _takes_them(spec: Input) -> bool:
    return spec.is_operand and spec.size > 0 and not spec.values and not spec.extreme


@dataclass(eq=False, kw_only=True)
class Extremes(Construct):
    # Separated by spaces: ops that must take care of such numbers. In focus, one of them reads the first input.
    meets: str
    # Most other ops pass them on, which leaves nothing to judge.
    spreads: bool = False
    group: str = "kinds of extreme number"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.properties = (*self.properties, "inexact")
        self.opening_body, self.add = self._meet, self._added
        self.present = lambda program, _: any(spec.extreme == self.name for spec in program.inputs)
        self.departures = lambda program: [self._given(program, [spec]) for spec in program.inputs]
        self.remove = lambda program: replace(
            program, inputs=tuple(replace(x, extreme=None) if x.extreme == self.name else x for x in program.inputs)
        )

    def _meet(self, builder: Builder) -> None:
        ops = [op for name in self.meets.split() if builder.can_use(op := OPS[name])]
        if ops and (self.spreads or builder.choices.chance(50)):
            first = [builder.pool.inputs[0].name]
            fitting = [op for op in ops if builder.fitting(op, first)]
            builder.steps += builder.apply(builder.choices.one_of(fitting), first) if fitting else []

    def _given(self, program: Program, chosen: list[Input]) -> Program:
        inputs = (replace(x, extreme=self.name) if x in chosen and _takes_them(x) else x for x in program.inputs)
        return replace(program, inputs=tuple(inputs))

    def _added(self, program: Program, _: Facts, choices: Choices) -> Iterator[Program]:
        free = list(filter(_takes_them, program.inputs))
        met = {call.args[0] for call in calls(program.steps) if call.op in self.meets.split()}
        first = [spec for spec in free if spec.name in met][:1] or free[:1]
        yield self._given(program, [*first, *(spec for spec in free if not self.spreads and choices.chance(50))])


_SATURATING = """
    softmax logsumexp sigmoid tanh softplus softplus_cutoff elu celu selu erf erfc atan logaddexp hardsigmoid
    clamp hardtanh relu relu6 threshold logit attention written_attention
"""
_NOT_WITH_INFINITE_SLOPES = {
    "compiled code runs a backward that eager skips on zeros, and 0 * inf is NaN": [
        *("unused_output", "per_output", "non_differentiable", "unmaterialized"),
    ],
}

EXTREMES = [
    Extremes(
        "zeros",
        "Exact zeros, alone and in whole rows",
        phrase="zeros",
        properties=["usual"],
        rate=4,
        meets="""
            prod cumprod std var vector_norm normalize cosine_similarity cdist layer_norm rms_norm xlogy sinc pow
            atan2 hypot scatter_reduce index_reduce elu prelu
        """,
    ),
    Extremes(
        "huge",
        "Numbers up to 2,000, whose exponential overflows",
        phrase="huge numbers",
        properties=["usual"],
        rate=6,
        meets=_SATURATING
        + """
            log_softmax softmin logcumsumexp logsigmoid silu gelu mish glu softsign tanhshrink asinh cross_entropy
            soft_cross_entropy binary_cross_entropy_with_logits soft_margin_loss
        """,
        conflicts={**_NOT_WITH_INFINITE_SLOPES, "their squares overflow there": ["float16", "cast"]},
    ),
    Extremes(
        "infinities",
        "Mostly `-inf`, as in a mask",
        phrase="infinities",
        properties=["usual"],
        rate=2,
        meets=f"{_SATURATING} where masked_fill exp expm1 exp2 amax max maximum fmax topk",
        spreads=True,
        conflicts=_NOT_WITH_INFINITE_SLOPES,
    ),
    Extremes(
        "nans",
        "NaN, as for missing data",
        phrase="NaN",
        rate=2,
        meets="where nan_to_num nansum nanmean fmax tril triu index_fill",
        spreads=True,
        conflicts=_NOT_WITH_INFINITE_SLOPES,
    ),
]
CONSTRUCTS = EXTREMES
