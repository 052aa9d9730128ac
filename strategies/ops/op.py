"""What an entry of the op table declares."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from ..ir.program import SMALL, Role
from ..ir.steps import Inside, Option, Options, Shape

T = TypeVar("T")

# A format string over operands ({0}, {1}) and options ({dim}), or a function of the same that returns the text.
Spelling = str | Callable[..., str]


class Draw(Protocol):
    """What an op may ask for while it is generated. Its first operand is chosen already, and has `shape`."""

    shape: Shape
    strides: Shape
    rank: int

    def integer(self, low: int, high: int) -> int: ...

    def integers(self, count: int, below: int) -> tuple[int, ...]: ...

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

    def state(self, shape: Shape, role: Role) -> None:
        """Add a parameter or a buffer of a module as an operand. It may be another module's too."""
        ...

    def python_scalar(self) -> None:
        """Add as an operand a number that the caller passes."""
        ...


@dataclass(frozen=True)
class Module:
    # Source for a new module, given the shapes of its state and the options.
    construct: Callable[[list[Shape], Options], str]
    # Given the options, the attributes that the operands after the first become. The last `buffers` are not parameters.
    attributes: Callable[[Options], Sequence[str]]
    buffers: int


@dataclass(frozen=True)
class Op:
    name: str
    torch: Spelling
    # It must depend on every operand that PyTorch's graph has an edge to. For a write, the target's new value.
    # For a hook, the gradient that it makes of the gradient {0}. None where JAX cannot speak.
    jax: Spelling | None
    # Adds the further operands and returns the options.
    draw: Callable[[Draw], Options | None] = lambda _: None
    # `view` may alias operand 0, `write` mutates it, `log` records it, and `tally` mutates the buffer in operand 1.
    # A `hook` waits for the operand's gradient, and a `mark` changes no tensor.
    kind: Literal["pure", "view", "write", "log", "tally", "hook", "mark"] = "pure"
    # Only for generation: reducing may go lower wherever eager allows it.
    min_rank: int = 0
    # The only ranks that the first operand may have, if it matters. One that is listed twice is generated more often.
    ranks: tuple[int, ...] = ()
    # A shape that it accepts, if few do.
    suits: Shape = ()
    # Whether this tensor can be the first operand, and whether the op can stand inside these regions.
    accepts: Callable[[Any], bool] = lambda _: True
    fits: Callable[[Inside], bool] = lambda _: True
    # What runs during generation, if the op is random or its prelude changes PyTorch's state.
    # It saves and aliases as the op does.
    stand_in: Spelling | None = None
    # What the stand-in calls by this name.
    function: Callable[..., Any] | None = None
    # Small integers give results and gradients without rounding.
    exact: bool = False
    # At a tie between operands more than one subgradient is right.
    ties: bool = False
    # What a view does when the strides do not suit it.
    otherwise: Literal["copies", "raises"] | None = None
    # A write whose source may be another part of the same memory.
    shares_memory: bool = False
    # The role of operand 1, if it is not an ordinary tensor.
    takes: Literal["buffer", "scalar"] | None = None
    # It changes the first operand's metadata in place, and only the result's name is used from then on.
    consumes: bool = False
    # Autograd allows no later write to the result's memory.
    freezes: bool = False
    # A hook that runs once the gradient has been added to `.grad`.
    after_accumulation: bool = False
    # The gradient is by design not the derivative of the value.
    stops_gradient: bool = False
    # On a GPU, cuDNN may round its float32 operands to TF32.
    uses_tf32: bool = False
    # Its calls must keep their order.
    ordered: bool = False
    # Definitions that the spellings need.
    torch_prelude: tuple[str, ...] = ()
    jax_prelude: tuple[str, ...] = ()
    # The function that the JAX spelling calls. Its defaults say which operands and options may be left out.
    meaning: Callable[..., Any] | None = None
    # Keywords that this entry always passes to it, and so does not draw.
    given: Mapping[str, Option] = field(default_factory=dict)
    # For a first operand of this shape and these options, the documentation does not settle the result.
    disputed: Callable[[Shape, Options], bool] | None = None
    # And for these, eager PyTorch reads memory that nothing has written.
    undefined: Callable[[Shape, Options], bool] | None = None
    module: Module | None = None
    # Separated by spaces: the constructs with which eager PyTorch cannot run it, and `torchscript` if that cannot.
    lacks: str = ""

    @functools.cached_property
    def signature(self) -> inspect.Signature | None:
        return inspect.signature(self.meaning) if self.meaning else None

    @functools.cached_property
    def optional(self) -> list[str]:
        """The options that have a default."""
        parameters = self.signature.parameters.values() if self.signature else []
        keywords = [each for each in parameters if each.kind == each.KEYWORD_ONLY and each.name not in self.given]
        return [each.name for each in keywords if each.default is not each.empty]

    @property
    def returns(self) -> bool:
        return self.kind in ("pure", "view")

    @property
    def has_state(self) -> bool:
        """It is a module that updates its buffers."""
        return bool(self.module and self.module.buffers)

    @property
    def only_watches(self) -> bool:
        """Its operand does not reach an output through it."""
        return self.kind in ("log", "tally", "hook", "mark")


class _Quoted(str):
    """A word among the options. Pasted into source where a number was expected, it is a string and not a name."""

    def __str__(self) -> str:
        return repr(self)

    def __format__(self, _: str) -> str:
        return repr(self)


def spell(spelling: Spelling, args: Sequence[str], options: Options, **names: str) -> str:
    """`names` are pasted as they are. An option never is, since a stored program must hold no code."""
    if isinstance(spelling, str):
        return spelling.format(*args, **{key: repr(value) for key, value in options.items()} | names)
    quoted = {key: _Quoted(value) if type(value) is str else value for key, value in options.items()}
    return spelling(*args, **quoted | names)


def subscript(x: str, dim: int, index: str) -> str:
    """`x` indexed along one dimension, the way a person writes it."""
    parts = [":"] * dim + [index] if dim >= 0 else ["...", index] + [":"] * (-dim - 1)
    return f"{x}[{', '.join(parts)}]"


def resized(shape: Shape, dim: int, size: int) -> Shape:
    return tuple(size if axis == dim % len(shape) else old for axis, old in enumerate(shape))


def outside_regions(inside: Inside) -> bool:
    return set(inside) <= {"before", "after", "saved_hooks"}


def needs_gradient(tensor: Any) -> bool:
    return tensor.requires_grad


def has_short(dim: int) -> Callable[[Any], bool]:
    """For an op whose result, or whose meaning in JAX, grows with the square of this length."""
    return lambda tensor: not -tensor.dim() <= dim < tensor.dim() or tensor.shape[dim] <= SMALL


def along_dim(d: Draw) -> Options:
    return {"dim": d.dim()}


def with_scalar(d: Draw) -> Options:
    return {"value": d.scalar()}


def by_form(forms: dict[str, str]) -> Spelling:
    """For an op that is one idea with several spellings."""
    return lambda *args, form: forms[form].format(*args)


def form_among(forms: dict[str, str]) -> Callable[[Draw], Options]:
    return lambda d: {"form": d.one_of(list(forms))}
