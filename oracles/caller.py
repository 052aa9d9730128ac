"""What the caller does with a model: makes its inputs, calls it, and runs the backward pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from ..strategies.data import cotangent_data, holds_integers, input_data
from ..strategies.facts import Facts
from ..strategies.program import Input, Program, Shape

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


def output_names(program: Program) -> list[str]:
    count = len(program.outputs)
    return ["out"] if count == 1 else [f"out{i + 1}" for i in range(count)]


def leaf_name(spec: Input) -> str:
    return f"{spec.name}_leaf" if spec.role == "activation" else spec.name


def roots(program: Program, facts: Facts) -> dict[str, Shape]:
    """The caller's tensors that get a cotangent."""
    named = [*zip(output_names(program), program.outputs, strict=True), *((x, x) for x in facts.rewritten_inputs)]
    return {name: facts.values[value].shape for name, value in named if facts.values[value].requires_grad}


def cotangent_name(root: str) -> str:
    return f"cotangent of {root}"


def trial_data(program: Program, facts: Facts, trial: int) -> Data:
    """Inputs and cotangents as a person would type them, before they are rounded to the program's dtype."""
    integers = holds_integers(program, trial)
    data = {spec.name: input_data(spec, trial, integers) for spec in program.inputs}
    for position, (root, shape) in enumerate(roots(program, facts).items()):
        stored = () if program.schedule.cotangents == "expanded" else shape
        data[cotangent_name(root)] = cotangent_data(position, stored, trial, integers)
    return data


def rounded(data: Data, dtype: str) -> Data:
    return {name: torch.from_numpy(array).to(getattr(torch, dtype)).double().numpy() for name, array in data.items()}


def torch_script(program: Program, facts: Facts, datum: SpellDatum) -> Script:
    forward = [line for spec in program.inputs for line in _make_input(spec, datum)]
    forward.append(f"{', '.join(output_names(program))} = model({', '.join(spec.name for spec in program.inputs)})")
    cotangents = {}
    for root, shape in roots(program, facts).items():
        cotangents[root] = datum(cotangent_name(root))
        if program.schedule.cotangents == "expanded" and shape:
            cotangents[root] += f".expand({', '.join(map(str, shape))})"
        elif program.schedule.cotangents == "transposed" and len(shape) > 1:
            cotangents[root] += ".mT.contiguous().mT"
    if len(cotangents) == 1:
        return Script(forward, [f"{root}.backward({text})" for root, text in cotangents.items()])
    backward = [f"{root}_grad = {text}" for root, text in cotangents.items()]
    grads = ", ".join(f"{root}_grad" for root in cotangents)
    return Script(forward, [*backward, f"torch.autograd.backward([{', '.join(cotangents)}], [{grads}])"])


def _make_input(spec: Input, datum: SpellDatum) -> list[str]:
    tensor = datum(spec.name) + (".mT.contiguous().mT" if spec.transposed else "")
    if spec.role == "parameter":
        tensor = f"torch.nn.Parameter({tensor})"
    elif spec.requires_grad:
        tensor += ".requires_grad_()"
    lines = [f"{leaf_name(spec)} = {tensor}"]
    return [*lines, f"{spec.name} = {leaf_name(spec)}.clone()"] if spec.role == "activation" else lines
