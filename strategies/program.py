"""A Program: one immutable model and what its caller does with it. This is the stored form of a finding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

# Names and words are pasted into Python source, so a stored program can hold nothing else.
Name = Annotated[str, Meta(pattern=r"^(x|w|c|buf|t|g)[0-9]{1,4}\Z")]
Word = Annotated[str, Meta(pattern=r"^[a-z_][a-z_0-9]*\Z")]
Shape = tuple[int, ...]
Option = bool | int | float | Word | tuple[int, ...] | None
Options = dict[Word, Option]
DType = Literal["float64", "float32", "bfloat16", "float16"]
Role = Literal["input", "parameter", "activation", "constant", "buffer"]
Layout = Literal["contiguous", "transposed", "expanded"]
Region = Literal["checkpoint", "forward", "backward"]


class Node(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Input(Node, frozen=True):
    """`input` and `parameter` are leaves, an `activation` is a non-leaf; the other roles need no gradient."""

    name: Name
    shape: Annotated[tuple[Annotated[int, Meta(ge=0, le=4096)], ...], Meta(max_length=6)]
    role: Role = "input"
    transposed: bool = False
    seed: int = 0

    @property
    def requires_grad(self) -> bool:
        return self.role in ("input", "parameter", "activation")


class Call(Node, frozen=True, tag="call", tag_field="step"):
    """One op. Writes and effects have no `out`."""

    op: Word
    args: tuple[Name, ...]
    out: Name | None = None
    options: Options = {}


class Checkpoint(Node, frozen=True, tag="checkpoint", tag_field="step"):
    """Takes the values that its steps read from outside, and returns those that are read after it."""

    steps: tuple[Step, ...]
    reentrant: bool = False


class Function(Node, frozen=True, tag="function", tag_field="step"):
    """A custom autograd.Function. The forward's `results` become `outs`, whose cotangents arrive as `grads`.

    `gradients` pairs an argument with the backward's value for it; other arguments get None. What the
    backward reads is saved, or with `stash` kept as attributes of ctx.
    """

    forward: tuple[Step, ...]
    results: tuple[Name, ...]
    outs: tuple[Name, ...]
    grads: tuple[Name, ...]
    backward: tuple[Step, ...]
    gradients: tuple[tuple[Name, Name], ...]
    stash: bool = False


Step = Call | Checkpoint | Function


class Schedule(Node, frozen=True):
    """What the caller does: one call, then one backward pass from every result that needs a gradient."""

    cotangents: Layout = "contiguous"


class Settings(Node, frozen=True):
    """How the compiler is configured. Each default is PyTorch's own."""

    dynamic: bool = False


class Program(Node, frozen=True):
    """A drawn model. Its fields are private; `to_json` and `from_json` are the stable way to keep one."""

    format: Literal[1]
    inputs: tuple[Input, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Name, ...]
    dtype: DType = "float64"
    integers: bool = False
    schedule: Schedule = Schedule()
    settings: Settings = Settings()

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> Program:
        """Raises ValueError, naming the field, if `text` is not a program."""
        return msgspec.json.decode(text, type=cls)


def bodies(step: Step) -> dict[Region, tuple[Step, ...]]:
    match step:
        case Checkpoint():
            return {"checkpoint": step.steps}
        case Function():
            return {"forward": step.forward, "backward": step.backward}
    return {}


def walk(steps: Iterable[Step], inside: tuple[Region, ...] = ()) -> Iterator[tuple[Step, tuple[Region, ...]]]:
    """Every step in source order, with the regions around it, outermost first."""
    for step in steps:
        yield step, inside
        for region, body in bodies(step).items():
            yield from walk(body, (*inside, region))


def calls(steps: Iterable[Step]) -> list[Call]:
    return [step for step, _ in walk(steps) if isinstance(step, Call)]


def count_steps(program: Program) -> int:
    """A region counts as one step, plus the steps inside it."""
    return sum(1 for _ in walk(program.steps))


def defined(steps: Iterable[Step]) -> list[str]:
    """Names that these steps create, at any depth."""
    names: list[str] = []
    for step, _ in walk(steps):
        if isinstance(step, Function):
            names += [*step.outs, *step.grads]
        elif isinstance(step, Call) and step.out:
            names.append(step.out)
    return names


def reads(steps: Iterable[Step]) -> list[str]:
    """Every mention of a name by these steps, at any depth."""
    names: list[str] = []
    for step, _ in walk(steps):
        if isinstance(step, Call):
            names += step.args
        elif isinstance(step, Function):
            names += [*step.results, *(name for pair in step.gradients for name in pair)]
    return names


def arguments(step: Step) -> list[str]:
    """The names that a step reads from outside itself."""
    own = set(defined([step]))
    return [name for name in dict.fromkeys(reads([step])) if name not in own]


def saved_for_backward(function: Function) -> list[str]:
    own = {*defined(function.backward), *function.grads}
    used = [*reads(function.backward), *(value for _, value in function.gradients)]
    return [name for name in dict.fromkeys(used) if name not in own]


def checkpoint_results(program: Program, checkpoint: Checkpoint) -> list[str]:
    outside = Counter([*reads(program.steps), *program.outputs]) - Counter(reads(checkpoint.steps))
    return [name for name in defined(checkpoint.steps) if name in outside]
