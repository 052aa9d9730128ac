"""What running a program eagerly taught about it. Renderers and reducers read this instead of shape rules."""

from dataclasses import dataclass

from .program import DType
from .steps import Shape


class InvalidProgram(ValueError):
    """Eager PyTorch refuses the program, or its result is not defined."""


@dataclass(frozen=True)
class ValueFacts:
    shape: Shape
    # Outside autocast.
    dtype: DType
    requires_grad: bool
    # The value that this one was made from and shares memory with.
    parent: str | None
    # Its memory is written at some point, through any alias.
    written: bool
    # A view taken under no_grad says that it requires a gradient, but has no history.
    has_history: bool
    # To autograd. Without a parent, its base is something that the caller or an op made and did not name.
    is_view: bool


@dataclass(frozen=True)
class Facts:
    values: dict[str, ValueFacts]
    # Inputs that a write gave a new autograd history. The caller goes on to use them, so they get a cotangent.
    rewritten_inputs: tuple[str, ...]
    # The `lead` of each Function whose backward will run.
    differentiated: frozenset[str]
    # A Function that returns one tensor twice hands out that one object, with the history of its last position.
    # Some ops return their operand itself.
    same_object: dict[str, str]
    # Of the differentiated Functions, those that are handed None for a cotangent and so do nothing.
    skipped: frozenset[str]

    def lineage(self, name: str) -> list[str]:
        """`name`, the value it is an alias of, and so on to the one that owns the memory."""
        parent = self.values[name].parent
        return [name, *self.lineage(parent)] if parent else [name]

    def identity(self, name: str) -> str:
        """The one name that stands for all the names of a tensor."""
        return self.identity(self.same_object[name]) if name in self.same_object else name
