"""A compiled optimizer. Its classes and options are those of `torch.optim`, read from their signatures."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ...ir.edits import with_schedule
from ...ir.facts import Facts
from ...ir.program import Optimizer, Program
from ...ir.steps import Option
from ...ir.text import indented
from ..construct import Construct, EarlierCall, Lines
from .backward_passes import IN_MODEL_PASSES
from .extremes import EXTREMES
from .families import SUBCLASSES

if TYPE_CHECKING:
    from ....oracles.render.caller import Caller
    from ...generate.choices import Choices

_RATE = 0.125
# Each step has the same gradients times one of these, so that signs change and the state matters.
_SCALES = (1, -0.5, 2)
# These are for a GPU or for differentiating the step. Muon rounds to bfloat16, which a compiler may leave out.
_LEFT_OUT = ("capturable", "differentiable", "fused", "Muon")
_AS_REAL = """\
def as_real(t):
    if t is None:
        return None
    t = torch.as_tensor(t).detach()
    return (torch.view_as_real(t) if t.is_complex() else t).double()"""


@functools.cache
def _classes() -> dict[str, dict[str, Option]]:
    """By the name of each, a value for every option that is off by default."""
    import torch

    def unusual(kind: type) -> Iterator[tuple[str, Option]]:
        for name, parameter in inspect.signature(kind).parameters.items():
            if name not in _LEFT_OUT and "bool" in str(parameter.annotation) and not parameter.default:
                yield name, True
            elif parameter.default == 0 and "float" in str(parameter.annotation):
                yield name, 0.25

    found = {name: kind for name, kind in vars(torch.optim).items() if isinstance(kind, type) and name not in _LEFT_OUT}
    return {
        name: dict(unusual(kind)) for name, kind in sorted(found.items()) if issubclass(kind, torch.optim.Optimizer)
    }


def _lines(optimizer: Optimizer, leaves: list[str], gradients: list[str]) -> Lines:
    form = "torch.complex({0}, 2 * {0})" if optimizer.complex else "{0}"
    rate = f"torch.tensor({_RATE})" if optimizer.tensor_rate else _RATE
    options = "".join(f", {key}={value!r}" for key, value in optimizer.options.items())
    setting = f"weight.grad = None if grad is None else scale * {form.format('grad')}"
    return [
        f"weights = [torch.nn.Parameter({form.format('t.detach()')}.clone()) for t in [{', '.join(leaves)}]]",
        f"optimizer = torch.optim.{optimizer.name}(weights, lr={rate}{options})",
        "step = compiler(optimizer.step)",
        f"for scale in {_SCALES}:",
        *indented([f"for weight, grad in zip(weights, [{', '.join(gradients)}]):", *indented([setting]), "step()"]),
    ]


@functools.cache
def _trial_run(source: str) -> list[str] | str:
    """The keys of a weight's state, or eager's refusal: some need a closure, and some options exclude each other."""
    import torch

    scope: dict[str, Any] = {"torch": torch, "x": torch.ones(2, 2), "compiler": lambda step: step}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            exec(source, scope)
    except (RuntimeError, TypeError, ValueError, AssertionError) as error:
        return f"eager refuses the optimizer: {error}"
    return sorted(scope["optimizer"].state[scope["weights"][0]])


def _state_or_refusal(optimizer: Optimizer) -> list[str] | str:
    return _trial_run("\n".join(_lines(optimizer, ["x"], ["x"])))


def _rules(program: Program, *_: object) -> Iterator[str]:
    optimizer = program.schedule.optimizer
    assert optimizer is not None
    if optimizer.name not in _classes() or not optimizer.options.items() <= _classes()[optimizer.name].items():
        yield f"{optimizer.name} is no optimizer with these options"
    elif isinstance(refusal := _state_or_refusal(optimizer), str):
        yield refusal
    if program.integers:
        yield "an optimizer would carry a subgradient at a tie into its state"


def _drawn(program: Program, _: Facts, choices: Choices) -> Iterator[Program]:
    for _attempt in range(6):
        name = choices.one_of(["SGD", "Adam", "AdamW", *_classes()])
        options = {
            key: value for key, value in _classes()[name].items() if choices.chance(50 if key == "foreach" else 30)
        }
        yield with_schedule(program, optimizer=Optimizer(name, options, choices.chance(25), choices.chance(15)))


def _plainer(program: Program) -> Iterator[Program]:
    if optimizer := program.schedule.optimizer:
        options = [
            {key: value for key, value in optimizer.options.items() if key != gone} for gone in optimizer.options
        ]
        changes: list[dict[str, Any]] = [{"name": "SGD"}, {"complex": False}, {"tensor_rate": False}]
        for change in (*changes, *({"options": fewer} for fewer in options)):
            yield with_schedule(program, optimizer=replace(optimizer, **change))


def _steps(caller: Caller) -> Lines:
    assert caller.program.schedule.optimizer is not None
    leaves = [spec.name for spec in caller.program.inputs if spec.requires_grad]
    return _lines(
        caller.program.schedule.optimizer, leaves, [text for text, _ in caller.gradients.values()][: len(leaves)]
    )


def _observed(caller: Caller) -> Iterator[tuple[str, str]]:
    assert caller.program.schedule.optimizer is not None
    for at, spec in enumerate(spec for spec in caller.program.inputs if spec.requires_grad):
        yield f"{spec.name} after the optimizer", f"as_real(weights[{at}])"
        for key in _state_or_refusal(caller.program.schedule.optimizer):
            yield f"the optimizer's {key} for {spec.name}", f"as_real(optimizer.state[weights[{at}]].get({key!r}))"


CONSTRUCTS = [
    Construct(
        "optimizer",
        "Three steps on real or complex copies of the leaves, with their gradients. Weights and state are compared",
        phrase="a compiled optimizer",
        # It counts its steps in float32, and compiled code computes with that count.
        properties=["inexact", "slow", "rounds_to_float32"],
        rate=4,
        group=EarlierCall.group,
        add=_drawn,
        remove=lambda program: with_schedule(program, optimizer=None),
        plainer=_plainer,
        departures=lambda program: [with_schedule(program, optimizer=Optimizer("Adam"))],
        present=lambda program, _: program.schedule.optimizer,
        rules=_rules,
        conflicts={
            "its state would round too much": ["bfloat16", "float16", "autocast"],
            "the step would not be compiled as the model is": ["eager_forward", "traced_forward", "fullgraph"],
            "the caller would not see the moment before the step": IN_MODEL_PASSES,
            "a subclass lacks some of its ops": SUBCLASSES,
            "it would carry a subgradient at a tie, or an overflow, into its state": [each.name for each in EXTREMES],
            "only the compiled run would have other weights": ["overwrite"],
            "some take the mean of a weight": ["empty"],
        },
        not_on_pipelines=["torchscript", "cudagraphs"],
        since_torch=(2, 11),
        prelude=_AS_REAL,
        after_backward=_steps,
        observed=_observed,
    )
]
