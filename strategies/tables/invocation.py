"""One call from the tables as a function from real tensors to real tensors, as source and as something to run."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from ..ir import expression
from ..ir.expression import Expression
from ..ir.facts import InvalidProgram
from ..ir.steps import Node, Shape, Word
from ..ir.text import function

_OF_COMPLEX = ("torch.complex", "torch.view_as_real")


class Invocation(Node, frozen=True):
    """Complex, integer and boolean tensors exist inside it: its expressions make them, and turn them back."""

    call: Expression
    # What is taken from the call's `result`.
    results: tuple[Expression, ...] = (expression.RESULT,)
    # The constructor of the `module` that the call names.
    module: Expression = None
    training: bool = True
    # The operands that the call is not differentiated by. Each is an input with its own `values`.
    constants: tuple[int, ...] = ()
    # Of the operands, if the function may not check them.
    shapes: tuple[Shape, ...] = ()
    # Whether its gradient should be what finite differences give.
    is_derivative: bool = True
    # It rounds to float32 in a program of any dtype, as an op does that promotes integers.
    narrows: bool = False
    # The name of the attention pattern of Inductor's that it spells.
    pattern: Word | None = None

    def __post_init__(self) -> None:
        for form in (self.call, *([] if self.module is None else [self.module])):
            if not (isinstance(form, dict) and form.keys() == {"function", "arguments", "keywords"}):
                raise ValueError("`call` and `module` must each have `function`, `arguments` and `keywords`")

    @property
    def name(self) -> str:
        return self.pattern or (self.module or self.call)["function"]

    @property
    def is_internal(self) -> bool:
        """Such a function may leave it to its callers to check its operands."""
        path = self.call["function"]
        name = path.rpartition(".")[2]
        return path.startswith("torch.ops") or (name.startswith(("_", "native_")) and not name.startswith("__"))

    @property
    def is_complex(self) -> bool:
        return any(part in _OF_COMPLEX for part in expression.parts([self.call, list(self.results)]))

    @property
    def size(self) -> int:
        return sum(1 for _ in expression.parts([self.call, list(self.results), self.module]))

    def plainer(self) -> Iterator["Invocation"]:
        """With an argument or a conversion fewer."""
        yield from (replace(self, call=call) for call in expression.with_less(self.call))
        yield from (replace(self, module=module) for module in expression.with_less(self.module))
        for position, result in enumerate(self.results):
            if isinstance(result, dict) and result.get("function") == "Tensor.div":
                results = (*self.results[:position], result["arguments"][0], *self.results[position + 1 :])
                yield replace(self, results=results)

    def definition(self, module: str) -> str:
        return f"{module} = {expression.source(self.module, [])}{'' if self.training else '.eval()'}"

    def lines(self, operands: Sequence[str], outs: Sequence[str], module: str, result: str) -> list[str]:
        """`module` and `result` are names that it may use."""
        call = expression.source(self.call, operands, module=module)
        if len(self.results) == 1:
            return [f"{outs[0]} = {expression.source(self.results[0], operands, result=call)}"]
        taken = (expression.source(each, operands, result=result) for each in self.results)
        return [f"{result} = {call}", *(f"{out} = {text}" for out, text in zip(outs, taken, strict=True))]

    def source(self, name: str, operands: int) -> str:
        """Defines a function of that name, which returns a list."""
        args, outs = [f"a{i}" for i in range(operands)], [f"b{i}" for i in range(len(self.results))]
        body = [*self.lines(args, outs, f"{name}_module", "result"), f"return [{', '.join(outs)}]"]
        return "\n".join([*([self.definition(f"{name}_module")] if self.module else []), *function(name, args, body)])

    def runnable(self, operands: int) -> Callable[..., list[Any]]:
        with refusing():
            return _defined(self.source("invoke", operands))


@functools.lru_cache(maxsize=256)
def _defined(source: str) -> Callable[..., list[Any]]:
    import torch

    scope: dict[str, Any] = {"torch": torch, "F": torch.nn.functional}
    # A module draws its first weights.
    with torch.random.fork_rng(devices=[]):
        exec(source, scope)
    return scope["invoke"]


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """What eager PyTorch raises makes a program invalid."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except InvalidProgram:
        raise
    except (
        RuntimeError,
        LookupError,
        NameError,
        TypeError,
        ValueError,
        AssertionError,
        AttributeError,
        ArithmeticError,
        SyntaxError,
    ) as error:
        raise InvalidProgram(f"eager raises {type(error).__name__}: {error}") from error
