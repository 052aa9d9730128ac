"""What an entry of the op table declares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from ..program import Options, Shape

T = TypeVar("T")

# A format string over operands ({0}, {1}) and options ({dim}), or a function of the same that returns the text.
Spelling = str | Callable[..., str]


class Draw(Protocol):
    """What an op may ask for while it is drawn. Its first operand is chosen already, and has `shape`."""

    shape: Shape
    rank: int

    def integer(self, low: int, high: int) -> int: ...

    def one_of(self, values: Sequence[T]) -> T: ...

    def flag(self) -> bool: ...

    def dim(self) -> int:
        """A dimension of the first operand, counted from either end."""
        ...

    def size(self) -> int:
        """The length of a new dimension."""
        ...

    def scalar(self) -> int | float:
        """A Python number; a whole one in a program on integers."""
        ...

    def serial(self) -> int:
        """A number that no other step of the program has."""
        ...

    def operand(self, shape: Shape, or_any: Callable[[Shape], bool] | None = None) -> Shape:
        """Add an operand of this shape, or of any shape that `or_any` accepts. Returns the shape it has."""
        ...

    def broadcastable(self, grow: bool = True) -> None:
        """Add an operand that broadcasts with the first; without `grow`, to the first one's own shape."""
        ...

    def buffer(self) -> None:
        """Add a buffer as an operand."""
        ...


@dataclass(frozen=True)
class Op:
    name: str
    torch: Spelling
    # For a write, the target's new value. It must depend on every operand that PyTorch's graph has an edge to.
    jax: Spelling
    # Adds the further operands and returns the options.
    draw: Callable[[Draw], Options | None] = lambda _: None
    # `view` may alias operand 0, `write` mutates it, `log` records it, and `tally` mutates the buffer in operand 1.
    kind: Literal["pure", "view", "write", "log", "tally"] = "pure"
    min_rank: int = 0
    # Small integers give results and gradients without rounding.
    exact: bool = False
    # At a tie between operands more than one subgradient is right.
    ties: bool = False
    # What a view does when the strides do not suit it.
    otherwise: Literal["copies", "raises"] | None = None
    # A write whose source may be another part of the same memory.
    shares_memory: bool = False
    takes_buffer: bool = False
    # The gradient is by design not the derivative of the value.
    stops_gradient: bool = False
    # Its calls must keep their order.
    ordered: bool = False
    # Definitions that the spellings need.
    torch_prelude: tuple[str, ...] = ()
    jax_prelude: tuple[str, ...] = ()

    @property
    def returns(self) -> bool:
        return self.kind in ("pure", "view")


def spell(spelling: Spelling, args: Sequence[str], options: Options) -> str:
    if isinstance(spelling, str):
        return spelling.format(*args, **{key: repr(value) for key, value in options.items()})
    return spelling(*args, **options)


def subscript(x: str, dim: int, index: str) -> str:
    """`x` indexed along one dimension, the way a person writes it."""
    parts = [":"] * dim + [index] if dim >= 0 else ["...", index] + [":"] * (-dim - 1)
    return f"{x}[{', '.join(parts)}]"


def resized(shape: Shape, dim: int, size: int) -> Shape:
    return tuple(size if axis == dim % len(shape) else old for axis, old in enumerate(shape))


def along_dim(d: Draw) -> Options:
    return {"dim": d.dim()}


def with_scalar(d: Draw) -> Options:
    return {"value": d.scalar()}
