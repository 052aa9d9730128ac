"""A program's model as PyTorch source. The text that is tested is the text in the repro."""

import itertools
from collections.abc import Iterable

from ..strategies.ops import OPS
from ..strategies.ops.op import spell
from ..strategies.program import (
    Call,
    Checkpoint,
    Function,
    Program,
    Step,
    arguments,
    calls,
    checkpoint_results,
    saved_for_backward,
)
from .text import blocks, function, indented, tupled

_IMPORTS = {
    "torch.": "import torch",
    " F.": "import torch.nn.functional as F",
    " checkpoint(": "from torch.utils.checkpoint import checkpoint",
}
ALL_IMPORTS = "\n".join(_IMPORTS.values())


def imports(source: str) -> list[str]:
    return [line for use, line in _IMPORTS.items() if use in source]


def preludes(*programs: Program) -> list[str]:
    """Custom ops. A process may define each only once."""
    steps = [step for program in programs for step in program.steps]
    return list(dict.fromkeys(text for call in calls(steps) for text in OPS[call.op].torch_prelude))


def model_source(program: Program, prefix: str = "") -> str:
    """Defines `model`. With a prefix, several programs can share a script."""
    writer = _Writer(program, prefix)
    body = [*writer.lines(program.steps), f"return {', '.join(program.outputs)}"]
    return blocks(*writer.classes, function(f"{prefix}model", (spec.name for spec in program.inputs), body))


class _Writer:
    def __init__(self, program: Program, prefix: str) -> None:
        self.program = program
        self.classes: list[list[str]] = []
        self._class_prefix = prefix.title().replace("_", "")
        self._blocks = itertools.count(1)
        self._buffers = {spec.name for spec in program.inputs if spec.role == "buffer"}

    def lines(self, steps: Iterable[Step]) -> list[str]:
        lines: list[str] = []
        for step in steps:
            match step:
                case Call():
                    text = spell(OPS[step.op].torch, step.args, step.options)
                    lines.append(f"{step.out} = {text}" if step.out else text)
                case Checkpoint():
                    lines += self._checkpoint(step)
                case Function():
                    lines.append(f"{', '.join(step.outs)} = {self._define(step)}.apply({', '.join(arguments(step))})")
        return lines

    def _checkpoint(self, step: Checkpoint) -> list[str]:
        name = f"block{next(self._blocks)}"
        # A checkpoint saves its arguments, and a saved buffer could not be updated.
        args = [arg for arg in arguments(step) if arg not in self._buffers]
        results = ", ".join(checkpoint_results(self.program, step))
        return [
            *function(name, args, [*self.lines(step.steps), f"return {results}"]),
            "",
            f"{results} = checkpoint({', '.join([name, *args])}, use_reentrant={step.reentrant})",
        ]

    def _define(self, step: Function) -> str:
        args, saved = arguments(step), saved_for_backward(step)
        if step.stash:
            keep = [f"ctx.{name} = {name}" for name in saved]
            fetch = [f"{name} = ctx.{name}" for name in saved]
        else:
            keep = [f"ctx.save_for_backward({', '.join(saved)})"] if saved else []
            fetch = [f"{tupled(saved)} = ctx.saved_tensors"] if saved else []
        gradients = dict(step.gradients)
        forward = [*self.lines(step.forward), *keep, f"return {', '.join(step.results)}"]
        backward = [*fetch, *self.lines(step.backward), f"return {', '.join(gradients.get(a, 'None') for a in args)}"]
        name = f"{self._class_prefix}Custom{len(self.classes) + 1}"
        methods = [
            "@staticmethod",
            *function("forward", ["ctx", *args], forward),
            "",
            "@staticmethod",
            *function("backward", ["ctx", *step.grads], backward),
        ]
        self.classes.append([f"class {name}(torch.autograd.Function):", *indented(methods)])
        return name
