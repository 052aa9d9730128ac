"""Runs the PyTorch source of a whole step, with each op in it run as generation runs it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from ..constructs.construct import With, features_of_steps
from ..constructs.registry import CONSTRUCTS, of_kind
from ..ir.program import Program
from ..ir.steps import Block, Call, Step, arguments
from ..ir.text import blocks, function, indented, numbering
from ..ops import OPS
from .eager import run_op


class _StandInWriter:
    """What a step is handed in the place of a TorchWriter."""

    prefix = ""

    def __init__(self, step: Step) -> None:
        self.program = Program(1, (), (step,), tuple(step.returns()))
        self.definitions: dict[str, str] = {}
        self.numbered = numbering()
        self.calls: list[Call] = []

    def lines(self, steps: Iterable[Any]) -> list[str]:
        return [line for step in steps for line in step.torch(self)]

    def call(self, call: Call) -> list[str]:
        if OPS[call.op].only_watches:
            return ["pass"]
        self.calls.append(call)
        return [f"{call.out or '_'} = run_call({len(self.calls) - 1}, {', '.join(call.args)})"]

    def block(self, block: Block) -> list[str]:
        context = next(each.context for each in of_kind(With) if each.name == block.kind)
        return [f"with {context}:", *indented(self.lines(block.steps))]

    def plain_arguments(self, step: Step) -> list[str]:
        return arguments(step)

    all_arguments = plain_arguments

    def decorated(self, decorator: str, stem: str, parameters: Sequence[str], body: Sequence[str]) -> str:
        """A decorator means nothing to eager, and would import the compiler."""
        name = self.numbered(stem)
        self.definitions[name] = "\n".join(function(name, parameters, body))
        return name


def as_function(step: Step) -> Callable[..., list[Any]]:
    """From the tensors that it reads to a list of its results."""
    writer = _StandInWriter(step)
    whole = function("whole", arguments(step), [*writer.lines([step]), f"return [{', '.join(step.returns())}]"])
    held = [CONSTRUCTS[name] for name in sorted(features_of_steps([step]))]

    def run_call(position: int, *tensors: torch.Tensor) -> torch.Tensor:
        call = writer.calls[position]
        return run_op(OPS[call.op], call, tensors)

    scope: dict[str, Any] = {"torch": torch, "F": torch.nn.functional, "run_call": run_call}
    needed = [text for each in held for text in (*each.imports, each.prelude)]
    exec(blocks(*needed, *writer.definitions.values(), whole), scope)
    return scope["whole"]
