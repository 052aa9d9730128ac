"""A Program: one immutable model and what its caller does with it. This is the stored form of a finding."""

from __future__ import annotations

import math
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from .steps import Block, Call, Name, Node, Options, Step, calls, decode_step, defined, reads, require_declared, walk

DType = Literal["float64", "float32", "bfloat16", "float16"]
Role = Literal["input", "parameter", "activation", "constant", "buffer", "scalar"]
CotangentLayout = Literal["contiguous", "transposed", "expanded"]
InputLayout = Literal["dense", "strided", "offset", "channels_last", "batch_swapped"]
Extreme = Literal["zeros", "huge", "infinities", "nans"]

# No result of one of gradsift's own ops has more elements, unless an input has.
SMALL = 512


class Input(Node, frozen=True):
    """`input` and `parameter` are leaves, an `activation` is a non-leaf; the other roles need no gradient."""

    name: Name
    shape: Annotated[tuple[Annotated[int, Meta(ge=0, le=32768)], ...], Meta(max_length=6)]
    role: Role = "input"
    transposed: bool = False
    seed: int = 0
    layout: InputLayout = "dense"
    # None is the program's.
    dtype: DType | None = None
    # Its numbers in every trial, for an op that few numbers suit, such as indices or a positive definite matrix.
    values: Annotated[tuple[float, ...], Meta(max_length=32768)] = ()
    # What takes the place of some of its numbers in one trial, unless it has `values`.
    extreme: Extreme | None = None

    @property
    def is_operand(self) -> bool:
        """Buffers and Python scalars are for the few ops that ask for one."""
        return self.role not in ("buffer", "scalar")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def requires_grad(self) -> bool:
        return self.role in ("input", "parameter", "activation")


class Optimizer(Node, frozen=True):
    # Of a class in `torch.optim`.
    name: Annotated[str, Meta(pattern=r"^[A-Z][A-Za-z0-9]*\Z")]
    options: Options = msgspec.field(default_factory=dict)
    complex: bool = False
    # Its learning rate is a tensor.
    tensor_rate: bool = False

    @property
    def complexity(self) -> int:
        return (self.name != "SGD") + len(self.options) + self.complex + self.tensor_rate


class Schedule(Node, frozen=True):
    """What the caller does. By default: one call, then one backward pass from every result that needs a gradient."""

    cotangents: CotangentLayout = "contiguous"
    actions: tuple[str, ...] = ()
    # Outputs that get no cotangent.
    unused: tuple[Name, ...] = ()
    # An input that is overwritten before the compiled backward, which must then refuse or not be affected.
    overwritten: Name | None = None
    # The input in which an earlier call differs, and for its shape the dimension and the difference. Without one, each
    # earlier call has a choice of its own.
    varied: Name | None = None
    varied_dim: int = 0
    varied_by: Literal[1, -1] = 1
    # It takes compiled steps after the backward pass.
    optimizer: Optimizer | None = None

    def __post_init__(self) -> None:
        require_declared("actions", self.actions)


class Settings(Node, frozen=True):
    """How the compiler is configured. Each default is PyTorch's own."""

    dynamic: bool = False
    flags: tuple[str, ...] = ()
    # Which of each Triton kernel's candidate configs runs, from 1. At 0 a GPU times them, and the interpreter takes 1.
    autotune_choice: Annotated[int, Meta(ge=0)] = 0
    # With `marked_dynamic`: the only input that is marked, if not every argument is, and the dimension.
    marked: Name | None = None
    marked_dim: int = 0

    def __post_init__(self) -> None:
        require_declared("flags", self.flags)


class Program(Node, frozen=True):
    """A generated model. Its fields are private; `to_json` and `from_json` are the stable way to keep one."""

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

    def __reduce__(self) -> tuple[object, tuple[str]]:
        # Pickled field by field, it would come back with its defaults spelt out in its JSON, and miss every cache.
        return Program.from_json, (self.to_json(),)

    @classmethod
    def from_json(cls, text: str | bytes) -> Program:
        """Raises ValueError, naming the field, if `text` is not a program."""
        try:
            return msgspec.json.decode(text, type=cls, dec_hook=decode_step)
        except RecursionError as error:
            raise msgspec.DecodeError("it is nested too deeply") from error


def dtypes(program: Program) -> set[DType]:
    return {spec.dtype or program.dtype for spec in program.inputs}


def count_steps(program: Program) -> int:
    """A region counts as one step, plus the steps inside it."""
    return sum(1 for _ in walk(program.steps))


def caller_steps(program: Program, kind: str) -> list[Call]:
    return calls(step for step in program.steps if isinstance(step, Block) and step.kind == kind)


def caller_block(program: Program, kind: str) -> list[Block]:
    """Those steps in one block, or nothing."""
    return [Block(kind, tuple(steps))] if (steps := caller_steps(program, kind)) else []


def model_steps(program: Program) -> list[Step]:
    return [step for step in program.steps if not (isinstance(step, Block) and step.is_callers)]


def callers_values(program: Program) -> list[str]:
    return [*(spec.name for spec in program.inputs), *defined(caller_steps(program, "before"))]


def model_arguments(program: Program) -> list[str]:
    used = {*reads(model_steps(program)), *program.outputs}
    return [name for name in callers_values(program) if name in used]
