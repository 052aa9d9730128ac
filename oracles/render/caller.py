"""The caller's side of a program: its names, its data, and which tensors get a cotangent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from ...strategies.constructs.construct import Construct, EarlierCall
from ...strategies.constructs.registry import actions, backward_pass, earlier_call, held_by
from ...strategies.ir.data import TRIALS, cotangent_data, holds_integers, input_data
from ...strategies.ir.facts import Facts
from ...strategies.ir.program import Input, Program, callers_values
from ...strategies.ir.steps import Shape
from ...strategies.tracing.validate import trace
from .modules import passed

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


def output_names(program: Program) -> list[str]:
    count = len(program.outputs)
    return ["out"] if count == 1 else [f"out{i + 1}" for i in range(count)]


def leaf_name(spec: Input) -> str:
    return f"{spec.name}_leaf" if spec.role == "activation" else spec.name


def callers_name(program: Program, name: str) -> str:
    """The caller knows its own values by their names, and the model's by their positions among the outputs."""
    return name if name in callers_values(program) else output_names(program)[program.outputs.index(name)]


def _root_values(program: Program, facts: Facts) -> dict[str, str]:
    named = [*zip(output_names(program), program.outputs, strict=True), *((x, x) for x in facts.rewritten_inputs)]
    used = [(name, value) for name, value in named if name == value or value not in program.schedule.unused]
    return {name: value for name, value in used if facts.values[value].requires_grad}


def roots(program: Program, facts: Facts) -> dict[str, Shape]:
    """The caller's tensors that get a cotangent."""
    return {name: facts.values[value].shape for name, value in _root_values(program, facts).items()}


def gradients(program: Program, facts: Facts) -> dict[str, tuple[str, str | None]]:
    """By the tensor that it is of: the caller's expression for each gradient that it asks for, and JAX's."""
    schedule = program.schedule
    where = backward_pass(program).gradients
    returned = where != "accumulated"
    asked: dict[str, tuple[str, str | None]] = {
        leaf_name(spec): (f"{spec.name}_grad" if returned else f"{leaf_name(spec)}.grad", f"{spec.name}_grad")
        for spec in program.inputs
        if spec.requires_grad
    }
    if where == "variables":
        inner = [name for name in schedule.unused if name not in callers_values(program)]
        names = [callers_name(program, name) for name in inner if facts.values[name].has_history]
        asked |= {name: (f"{name}_grad", None) for name in names}
    return asked


def earlier_results(program: Program) -> list[tuple[str, str]]:
    """The outputs and gradients of an earlier call that are compared, each with a name and the caller's expression.

    It runs on the next trial's numbers, so none are where the trials differ in kind.
    """
    earlier = earlier_call(program)
    if not earlier or program.integers or any(spec.extreme for spec in program.inputs):
        return []
    (action,) = actions(program, EarlierCall)
    if not action.is_compared:
        return []
    asked = gradients(earlier, trace(earlier)) if action.has_backward else {}
    return [*((out, out) for out in output_names(earlier)), *((f"{x}.grad", text) for x, (text, _) in asked.items())]


@dataclass(frozen=True)
class Caller:
    """What a construct is told when it writes its part of the caller."""

    program: Program
    facts: Facts
    # By each tensor that gets a cotangent, the source of that.
    cotangents: dict[str, str]

    @property
    def constructs(self) -> list[Construct]:
        return held_by(self.program, self.facts)

    @property
    def arguments(self) -> list[str]:
        return passed(self.program)

    @property
    def outputs(self) -> list[str]:
        return output_names(self.program)

    @property
    def gradients(self) -> dict[str, tuple[str, str | None]]:
        return gradients(self.program, self.facts)

    @property
    def loss(self) -> str:
        return " + ".join(f"({root} * {cotangent}).sum()" for root, cotangent in self.cotangents.items())

    @property
    def initial_grad(self) -> str | None:
        wanted = {action.initial_grad for action in actions(self.program)}
        return next((each for each in ("ones", "zeros") if each in wanted), None)

    def setting_grad(self, leaf: str) -> list[str]:
        if self.initial_grad is None:
            return []
        grad = f"{leaf}.new_ones({leaf}.shape)" if self.initial_grad == "ones" else f"torch.zeros_like({leaf})"
        return [f"{leaf}.grad = {grad}"]

    def with_named_cotangents(self) -> "Caller":
        return Caller(self.program, self.facts, {root: f"{root}_cotangent" for root in roots(self.program, self.facts)})


def cotangent_name(root: str) -> str:
    return f"cotangent of {root}"


def trial_data(program: Program, facts: Facts, trial: int) -> Data:
    """Inputs and cotangents as a person would type them, before they are rounded to their dtypes."""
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


def data_dtypes(program: Program, facts: Facts) -> dict[str, str]:
    """By the names that `trial_data` has."""
    names = {spec.name: spec.name for spec in program.inputs}
    names |= {cotangent_name(root): name for root, name in _root_values(program, facts).items()}
    dtypes: dict[str, str] = {datum: facts.values[name].dtype for datum, name in names.items()}
    if earlier := earlier_call(program):
        dtypes |= {EARLIER + name: dtype for name, dtype in data_dtypes(earlier, trace(earlier)).items()}
    return dtypes


def rounded(data: Data, dtypes: dict[str, str]) -> Data:
    return {name: torch.from_numpy(data[name]).to(getattr(torch, dtypes[name])).double().numpy() for name in data}
