"""The caller's side of a program: its names, its data, and which tensors get a cotangent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from ...strategies.constructs.earlier_calls import earlier_call
from ...strategies.ir.data import TRIALS, cotangent_data, holds_integers, input_data
from ...strategies.ir.facts import Facts
from ...strategies.ir.program import Input, Program, Shape, callers_values
from ...strategies.tracing.validate import trace

Phase = Literal["forward", "backward"]
PHASES: tuple[Phase, ...] = ("forward", "backward")
Data = dict[str, np.ndarray]
# Source for a new tensor that holds the datum of this name.
SpellDatum = Callable[[str], str]


@dataclass(frozen=True)
class Script:
    forward: list[str]
    backward: list[str]

    def until(self, phase: Phase) -> list[str]:
        return [*self.forward, *self.backward] if phase == "backward" else self.forward

    def yielding(self, watched: Sequence[tuple[str, str, str]]) -> list[str]:
        """A generator's body. After each phase it yields the expressions watched in that phase, by name."""

        def report(phase: Phase) -> str:
            return "yield {" + ", ".join(f"{name!r}: {text}" for when, name, text in watched if when == phase) + "}"

        return [*self.forward, report("forward"), *self.backward, report("backward")]


EARLIER = "earlier "
LEARNING_RATE = 0.125


def output_names(program: Program) -> list[str]:
    count = len(program.outputs)
    return ["out"] if count == 1 else [f"out{i + 1}" for i in range(count)]


def leaf_name(spec: Input) -> str:
    return f"{spec.name}_leaf" if spec.role == "activation" else spec.name


def callers_name(program: Program, name: str) -> str:
    """The caller knows its own values by their names, and the model's by their positions among the outputs."""
    return name if name in callers_values(program) else output_names(program)[program.outputs.index(name)]


def roots(program: Program, facts: Facts) -> dict[str, Shape]:
    """The caller's tensors that get a cotangent."""
    named = [*zip(output_names(program), program.outputs, strict=True), *((x, x) for x in facts.rewritten_inputs)]
    used = [(name, value) for name, value in named if name == value or value not in program.schedule.unused]
    return {name: facts.values[value].shape for name, value in used if facts.values[value].requires_grad}


def gradients(program: Program, facts: Facts) -> dict[str, tuple[str, str | None]]:
    """By the tensor that it is of: the caller's expression for each gradient that it asks for, and JAX's."""
    schedule = program.schedule
    returned = schedule.is_functional or "autograd_grad" in schedule.actions
    asked: dict[str, tuple[str, str | None]] = {
        leaf_name(spec): (f"{spec.name}_grad" if returned else f"{leaf_name(spec)}.grad", f"{spec.name}_grad")
        for spec in program.inputs
        if spec.requires_grad
    }
    if "autograd_grad" in schedule.actions:
        inner = [name for name in schedule.unused if name not in callers_values(program)]
        names = [callers_name(program, name) for name in inner if facts.values[name].has_history]
        asked |= {name: (f"{name}_grad", None) for name in names}
    return asked


def cotangent_name(root: str) -> str:
    return f"cotangent of {root}"


def trial_data(program: Program, facts: Facts, trial: int) -> Data:
    """Inputs and cotangents as a person would type them, before they are rounded to the program's dtype."""
    integers = holds_integers(program, trial)
    data = {spec.name: input_data(spec, trial, integers) for spec in program.inputs}
    for position, (root, shape) in enumerate(roots(program, facts).items()):
        stored = () if program.schedule.cotangents == "expanded" else shape
        data[cotangent_name(root)] = cotangent_data(position, stored, trial, integers)
    if earlier := earlier_call(program):
        # Another trial's numbers, so that a Python scalar differs between the two calls.
        other = trial_data(earlier, trace(earlier), (trial + 1) % TRIALS)
        data |= {EARLIER + name: array for name, array in other.items()}
    return data


def rounded(data: Data, dtype: str) -> Data:
    return {name: torch.from_numpy(array).to(getattr(torch, dtype)).double().numpy() for name, array in data.items()}
