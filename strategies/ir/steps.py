"""What every kind of step must say of itself, the two plainest kinds, and the names that steps read and define."""

from __future__ import annotations

import functools
import operator
from abc import ABC, ABCMeta, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import msgspec
from msgspec import Meta
from msgspec.structs import replace

if TYPE_CHECKING:
    from ...oracles.render.jax_model import JaxWriter
    from ...oracles.render.torch_model import TorchWriter
    from ..tracing.tracer import Tracer
    from .facts import Facts
    from .program import Program

# Names and words are pasted into Python source, so a stored program can hold nothing else.
Name = Annotated[str, Meta(pattern=r"^(x|w|c|s|buf|t|g)[0-9]{1,4}\Z")]
Word = Annotated[str, Meta(pattern=r"^[a-z_][a-z_0-9]*\Z")]
Shape = tuple[int, ...]
Option = bool | int | float | Word | tuple[int | float, ...] | None
Options = dict[Word, Option]
# The names of the bodies around a step, outermost first, such as ("checkpoint", "backward").
Inside = Sequence[str]

# By a stored field that names constructs, the names that have been declared for it.
STORED_NAMES: dict[str, set[str]] = defaultdict(set, kind={"before", "after"})


def require_declared(field: str, names: Iterable[str]) -> None:
    if unknown := set(names) - STORED_NAMES[field]:
        raise ValueError(f"`{field}` cannot hold {min(unknown)!r}")


class _AbstractStruct(msgspec.StructMeta, ABCMeta):
    pass


class Node(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, metaclass=_AbstractStruct):
    """A stored part of a program."""


class Step(ABC):
    """A kind of step is a Node with a tag. One that lacks an abstract method is a type error, and cannot be made."""

    __slots__ = ()
    # Whether the gradient through it is the derivative of its value, given that its ops' gradients are.
    keeps_derivative: ClassVar[bool] = True

    @abstractmethod
    def bodies(self) -> dict[str, tuple[Step, ...]]: ...

    @abstractmethod
    def with_bodies(self, change: Callable[[tuple[Step, ...]], tuple[Step, ...]]) -> Self: ...

    @abstractmethod
    def returns(self) -> Sequence[str]:
        """The names of its results. These three methods leave out the steps in its bodies."""

    @abstractmethod
    def mentions(self) -> Sequence[str]:
        """The names that it reads."""

    @abstractmethod
    def renamed(self, new: Callable[[str], str]) -> Self: ...

    def parameters(self, body: str) -> Sequence[str]:
        """The names that a body is handed."""
        return ()

    @abstractmethod
    def constructs(self, inside: Inside) -> Iterable[str]:
        """The names of those that it is a use of."""

    @abstractmethod
    def replay(self, tracer: Tracer, program: Program) -> None:
        """Runs it eagerly, or raises InvalidProgram."""

    @abstractmethod
    def torch(self, writer: TorchWriter) -> list[str]: ...

    @abstractmethod
    def jax(self, writer: JaxWriter) -> list[str]: ...

    @abstractmethod
    def inlinings(self) -> Iterable[tuple[Sequence[Step], Sequence[str]]]:
        """Plain steps that could take its place, each time with the names that would take its results' place."""

    def simplified(self, program: Program, facts: Facts) -> Iterable[Program]:
        """Candidates for the minimizer, in which it has a lower `complexity`."""
        return ()

    def complexity(self) -> int:
        return 0


class Call(Node, Step, frozen=True, tag="call", tag_field="step"):
    """One op. Writes and effects have no `out`."""

    op: Word
    args: tuple[Name, ...]
    out: Name | None = None
    options: Options = {}

    def bodies(self) -> dict[str, tuple[Step, ...]]:
        return {}

    def with_bodies(self, change: Callable[[tuple[Step, ...]], tuple[Step, ...]]) -> Self:
        return self

    def returns(self) -> Sequence[str]:
        return [self.out] if self.out else []

    def mentions(self) -> Sequence[str]:
        return self.args

    def renamed(self, new: Callable[[str], str]) -> Self:
        return replace(self, args=tuple(map(new, self.args)), out=self.out and new(self.out))

    def constructs(self, inside: Inside) -> Iterable[str]:
        return [f"op:{self.op}"]

    def replay(self, tracer: Tracer, program: Program) -> None:
        tracer.call(self)

    def torch(self, writer: TorchWriter) -> list[str]:
        return writer.call(self)

    def jax(self, writer: JaxWriter) -> list[str]:
        return writer.call(self)

    def inlinings(self) -> Iterable[tuple[Sequence[Step], Sequence[str]]]:
        return ()


class Wrapper(Step):
    """A region with one body and no results of its own: later steps read the body's values by their names."""

    __slots__ = ()
    steps: tuple[Step, ...]

    def with_bodies(self: Any, change: Callable[[tuple[Step, ...]], tuple[Step, ...]]) -> Any:
        return replace(self, steps=change(self.steps))

    def returns(self) -> Sequence[str]:
        return ()

    def mentions(self) -> Sequence[str]:
        return ()

    def renamed(self, new: Callable[[str], str]) -> Self:
        return self

    def inlinings(self) -> Iterable[tuple[Sequence[Step], Sequence[str]]]:
        return [(self.steps, ())]

    def results(self, program: Program) -> list[str]:
        """The values of its body that are read after it."""
        outside = Counter([*reads(program.steps), *program.outputs]) - Counter(reads(self.steps))
        return [name for name in defined(self.steps) if name in outside]

    def is_idle(self, program: Program) -> bool:
        return not self.steps


class Block(Node, Wrapper, frozen=True, tag="block", tag_field="step"):
    """Steps in a `with` statement, or those that the caller runs `before` the call or `after` it."""

    keeps_derivative = False
    kind: str
    steps: tuple[Step, ...]

    def __post_init__(self) -> None:
        require_declared("kind", [self.kind])

    @property
    def is_callers(self) -> bool:
        return self.kind in ("before", "after")

    def bodies(self) -> dict[str, tuple[Step, ...]]:
        return {self.kind: self.steps}

    def constructs(self, inside: Inside) -> Iterable[str]:
        return [] if self.is_callers else [self.kind]

    def replay(self, tracer: Tracer, program: Program) -> None:
        with tracer.block(self.kind):
            tracer.replay(self.steps, program)

    def torch(self, writer: TorchWriter) -> list[str]:
        return writer.block(self)

    def jax(self, writer: JaxWriter) -> list[str]:
        return writer.block(self)


def decode_step(_: type, stored: object) -> Step:
    """The `dec_hook` for whatever holds a program: msgspec cannot know the kinds of step beforehand."""
    try:
        return msgspec.convert(stored, _stored_kinds(), dec_hook=decode_step)
    except msgspec.ValidationError as error:
        # So that msgspec adds where the step is.
        raise ValueError(str(error).replace(" - at `$.", " in `")) from error


@functools.cache
def _stored_kinds() -> Any:
    return functools.reduce(operator.or_, [kind for kind in Node.__subclasses__() if issubclass(kind, Step)])


def walk(steps: Iterable[Step], inside: tuple[str, ...] = ()) -> Iterator[tuple[Step, tuple[str, ...]]]:
    """Every step in source order, with the bodies around it."""
    for step in steps:
        yield step, inside
        for name, body in step.bodies().items():
            yield from walk(body, (*inside, name))


def calls(steps: Iterable[Step]) -> list[Call]:
    return [step for step, _ in walk(steps) if isinstance(step, Call)]


def defined(steps: Iterable[Step]) -> list[str]:
    """Names that these steps create, at any depth."""
    names: list[str] = []
    for step, _ in walk(steps):
        names += [*step.returns(), *(name for body in step.bodies() for name in step.parameters(body))]
    return names


def reads(steps: Iterable[Step]) -> list[str]:
    """Every mention of a name by these steps, at any depth."""
    return [name for step, _ in walk(steps) for name in step.mentions()]


def arguments(step: Step) -> list[str]:
    """The names that a step reads from outside itself."""
    own = set(defined([step]))
    return [name for name in dict.fromkeys(reads([step])) if name not in own]
