"""A captured graph as lines of Python, which is what runs while it is shrunk, and what a repro holds."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from ....strategies.ir.text import function, indented, tupled
from ..calls import Action, Contexts

# Inputs, other values and cotangents.
NAME = re.compile(r"(?<![\w.'\"])[xtg]\d+\b")
IMPORTS = ["import torch.nn.functional as F", "from torch.utils.checkpoint import checkpoint"]
# The variable that holds the user's own numbers, where they are too many to write out.
SAVED = "saved"
_MOST_LITERALS = 24


class Block(NamedTuple):
    kind: str
    # A context manager, or a checkpoint's options.
    text: str = ""
    # Tells two in a row apart.
    number: int = 0


WITH, CHECKPOINT = "with", "checkpoint"
# For an op that makes an input a view, or gives it a history, before the compiled call.
CALLER = Block("caller")


@dataclass(frozen=True)
class Op:
    # Empty for a write or a hook.
    results: tuple[str, ...]
    code: str
    unpacks: bool = False
    blocks: tuple[Block, ...] = ()
    # The functions and classes that it calls.
    definitions: tuple[str, ...] = ()
    # The user's line, as `path:number`.
    where: str = ""

    @property
    def uses(self) -> list[str]:
        return list(dict.fromkeys(NAME.findall(self.code)))

    @property
    def is_callers(self) -> bool:
        return self.blocks == (CALLER,)

    def line(self) -> str:
        target = tupled(self.results) if self.unpacks else "".join(self.results)
        return f"{target} = {self.code}" if target else self.code


@dataclass(frozen=True, eq=False)
class Input:
    """A contiguous leaf."""

    values: torch.Tensor
    requires_grad: bool = False
    # The function of torch that makes up its numbers, if one does.
    made_by: str = ""

    @property
    def is_saved(self) -> bool:
        return not self.made_by and self.values.numel() > _MOST_LITERALS

    def source(self, name: str) -> str:
        values, options = self.values, []
        if self.is_saved:
            return f'{SAVED}["{name}"].clone()' + ".requires_grad_()" * self.requires_grad
        if values.dtype != (torch.int64 if self.made_by == "randint" else torch.float32) or not self.made_by:
            options.append(f"dtype={values.dtype}")
        options += [] if values.is_cpu else [f"device={str(values.device)!r}"]
        options += ["requires_grad=True"] * self.requires_grad
        if not self.made_by and values.numel():
            return f"torch.tensor({', '.join([literal(values.tolist()), *options])})"
        bound = [str(int(values.max()) + 1 if values.numel() else 1)] if self.made_by == "randint" else []
        return f"torch.{self.made_by or 'empty'}({', '.join([*bound, str(tuple(values.shape)), *options])})"


@dataclass(frozen=True)
class Graph:
    inputs: Mapping[str, Input]
    ops: tuple[Op, ...]
    outputs: tuple[str, ...]
    # By the value that a backward pass starts from, the input that is its cotangent.
    cotangents: Mapping[str, str]
    contexts: Contexts = field(default_factory=Contexts)
    actions: tuple[Action, ...] = ()

    @property
    def steps(self) -> list[Op]:
        """The ops that are compiled."""
        return [op for op in self.ops if not op.is_callers]

    @property
    def parameters(self) -> list[str]:
        made = {name for op in self.steps for name in op.results}
        needed = [*(name for op in self.steps for name in op.uses), *self.outputs]
        return [name for name in dict.fromkeys(needed) if name not in made]

    @property
    def saved(self) -> dict[str, torch.Tensor]:
        return {name: each.values for name, each in self.inputs.items() if each.is_saved}

    def model(self, after_each: str = "") -> list[list[str]]:
        """Its definitions. `after_each` is a line with a gap for each new value's name."""
        body = [*lines_of(self.steps, self.outputs, after_each), f"return {', '.join(self.outputs) or None}"]
        definitions = dict.fromkeys(text for op in self.steps for text in op.definitions)
        return [*(text.splitlines() for text in definitions), function("model", self.parameters, body)]

    def set_up(self) -> list[str]:
        leaves = [*map(self.leaf_of, self.parameters), *self.inputs]

        def position(item: tuple[str, Input]) -> int:
            return leaves.index(item[0])

        lines = [f"{name} = {each.source(name)}" for name, each in sorted(self.inputs.items(), key=position)]
        return [*lines, *(op.line() for op in self.ops if op.is_callers)]

    def as_observed(self, name: str) -> str:
        """The name that a run gives a value."""
        if name not in self.outputs:
            return name
        return "output" if len(self.outputs) == 1 else f"output[{self.outputs.index(name)}]"

    def leaf_of(self, name: str) -> str:
        """The input that a caller's view or copy was made of."""
        maker = next((op for op in self.ops if op.is_callers and name in op.results), None)
        return self.leaf_of(maker.uses[0]) if maker else name


def lines_of(ops: Sequence[Op], needed: Iterable[str], after_each: str = "", depth: int = 0) -> Iterator[str]:
    """`needed` has the values that are used after these ops."""
    groups = [(block, list(run)) for block, run in itertools.groupby(ops, lambda op: op.blocks[depth : depth + 1])]
    for position, (block, inside) in enumerate(groups):
        if not block:
            for op in inside:
                yield op.line()
                yield from (after_each.format(name) for name in op.results if after_each)
            continue
        later = {*needed, *(name for _, others in groups[position + 1 :] for op in others for name in op.uses)}
        body = list(lines_of(inside, later, after_each, depth + 1))
        if block[0].kind == WITH:
            yield from [f"with {block[0].text}:", *indented(body)]
            continue
        made = [name for op in inside for name in op.results]
        given = list(dict.fromkeys(name for op in inside for name in op.uses if name not in made))
        returned = ", ".join(name for name in made if name in later)
        yield from function(f"region{block[0].number}", given, [*body, f"return {returned or None}"])
        call = f"checkpoint({', '.join([f'region{block[0].number}', *given, block[0].text])})"
        yield f"{returned} = {call}" if returned else call


class NoLiteral(Exception):
    pass


def literal(value: object) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return "torch.nan" if math.isnan(value) else "torch.inf" if value > 0 else "-torch.inf"
    if isinstance(value, torch.device):
        return repr(str(value))
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{literal(key)}: {literal(item)}' for key, item in value.items())}}}"
    if isinstance(value, slice):
        return f"slice({literal(value.start)}, {literal(value.stop)}, {literal(value.step)})"
    if value is Ellipsis:
        return "..."
    if isinstance(value, Source):
        return value.text
    if value is None or type(value) in (bool, int, float, complex, str, torch.dtype, torch.layout, torch.memory_format):
        return repr(value)
    raise NoLiteral(f"a {type(value).__name__} cannot be written as source")


@dataclass(frozen=True)
class Source:
    """Stands in a literal as it is."""

    text: str
