"""A Program: one immutable model and what its caller does with it. This is the stored form of a finding."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

# Names and words are pasted into Python source, so a stored program can hold nothing else.
Name = Annotated[str, Meta(pattern=r"^(x|w|c|s|buf|t|g)[0-9]{1,4}\Z")]
Word = Annotated[str, Meta(pattern=r"^[a-z_][a-z_0-9]*\Z")]
Shape = tuple[int, ...]
Option = bool | int | float | Word | tuple[int | float, ...] | None
Options = dict[Word, Option]
DType = Literal["float64", "float32", "bfloat16", "float16"]
Role = Literal["input", "parameter", "activation", "constant", "buffer", "scalar"]
Layout = Literal["contiguous", "transposed", "expanded"]
InputLayout = Literal["dense", "strided", "offset", "channels_last"]
BlockKind = Literal["no_grad", "saved_hooks", "before", "after"]
Region = Literal["checkpoint", "forward", "backward", BlockKind]
Policy = Literal["save_nothing", "save_products", "save_the_rest"]
# docs/constructs.md says what each of these names means.
Style = Literal["setup_context", "non_differentiable", "needs_input_grad", "unmaterialized", "non_tensor_output"]
Pass = Literal[
    "loss", "autograd_grad", "per_output", "retain_graph", "create_graph", "inner_backward", "func_grad", "vmap"
]
EarlierCall = Literal[
    "new_formula", "new_shapes", "new_strides", "new_aliasing", "new_requires_grad", "warm_cache", "optimizer_step"
]
SubclassName = Literal["two_tensor", "dtensor", "jagged"]
Action = Literal[Pass, EarlierCall, SubclassName, "existing_grad", "thread", "outer_checkpoint", "outer_saved_hooks"]
Flag = Literal[
    "marked_dynamic",
    "autocast",
    "eager_forward",
    "traced_forward",
    "autograd_flag",
    "no_compiled_autograd",
    "trace_autograd_ops",
    "memory_budget_0",
    "memory_budget_half",
    "aggressive_recomputation",
    "no_donated_buffers",
    "no_view_replay",
    "no_pattern_matcher",
    "no_inplace_buffers",
    "no_fusion",
    "aggressive_fusion",
    "no_unrolled_reductions",
    "build_kernels",
]

# Inductor gives few kernels more candidate configs than this.
AUTOTUNE_CHOICES = 7
# No tensor of a program has more elements, unless an input has.
SMALL = 512


class Node(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Input(Node, frozen=True):
    """`input` and `parameter` are leaves, an `activation` is a non-leaf; the other roles need no gradient."""

    name: Name
    shape: Annotated[tuple[Annotated[int, Meta(ge=0, le=32768)], ...], Meta(max_length=6)]
    role: Role = "input"
    transposed: bool = False
    seed: int = 0
    layout: InputLayout = "dense"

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
    policy: Policy = "save_nothing"


class Block(Node, frozen=True, tag="block", tag_field="step"):
    """Steps in a `with` statement, or those that the caller runs `before` the call or `after` it."""

    kind: BlockKind
    steps: tuple[Step, ...]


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
    styles: tuple[Style, ...] = ()


Step = Call | Checkpoint | Block | Function


class Schedule(Node, frozen=True):
    """What the caller does. By default: one call, then one backward pass from every result that needs a gradient."""

    cotangents: Layout = "contiguous"
    actions: tuple[Action, ...] = ()
    # Outputs that get no cotangent.
    unused: tuple[Name, ...] = ()
    # An input that is overwritten before the compiled backward, which must then refuse or not be affected.
    overwritten: Name | None = None

    @property
    def backward_is_in_model(self) -> bool:
        return "inner_backward" in self.actions or self.is_functional

    @property
    def is_functional(self) -> bool:
        return "func_grad" in self.actions or "vmap" in self.actions


class Settings(Node, frozen=True):
    """How the compiler is configured. Each default is PyTorch's own."""

    dynamic: bool = False
    flags: tuple[Flag, ...] = ()
    # Which of each Triton kernel's candidate configs runs, from 1. At 0 a GPU times them, and the interpreter takes 1.
    autotune_choice: Annotated[int, Meta(ge=0)] = 0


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
        case Block():
            return {step.kind: step.steps}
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


def caller_steps(program: Program, kind: BlockKind) -> list[Call]:
    return calls(step for step in program.steps if isinstance(step, Block) and step.kind == kind)


def caller_block(program: Program, kind: BlockKind) -> list[Block]:
    """Those steps in one block, or nothing."""
    return [Block(kind, tuple(steps))] if (steps := caller_steps(program, kind)) else []


def model_steps(program: Program) -> list[Step]:
    return [step for step in program.steps if not (isinstance(step, Block) and step.kind in ("before", "after"))]


def callers_values(program: Program) -> list[str]:
    return [*(spec.name for spec in program.inputs), *defined(caller_steps(program, "before"))]


def model_arguments(program: Program) -> list[str]:
    used = {*reads(model_steps(program)), *program.outputs}
    return [name for name in callers_values(program) if name in used]
