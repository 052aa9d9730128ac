"""Runs one op, or makes one input, on small float64 tensors."""

import functools
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import CodeType
from typing import Any

import torch

from ..constructs.declared.inputs import laid_out, layouts
from ..ir.data import input_data
from ..ir.facts import InvalidProgram
from ..ir.program import Input
from ..ir.steps import Call, Options
from ..ops import Op
from ..ops.op import Module, spell
from .memory import address, is_symbolic_zero

MAX_ELEMENTS = 32768
MAX_RANK = 5
MAX_MAGNITUDE = 256


@functools.lru_cache(maxsize=4096)
def _compiled(source: str) -> CodeType:
    return compile(source, "<op>", "exec")


def spelled(op: Op, call: Call) -> str:
    """As it is run here, on operands named a0, a1 and so on."""
    try:
        if op.signature:
            op.signature.bind(*call.args, **op.given, **call.options)
        return spell(op.stand_in or op.torch, [f"a{i}" for i in range(len(call.args))], call.options)
    except (IndexError, KeyError, TypeError, ValueError, ArithmeticError, MemoryError) as error:
        raise InvalidProgram(f"{call.op} has the wrong operands or options: {error}") from error


@functools.lru_cache(maxsize=64)
def _constructed(source: str) -> torch.nn.Module:
    # A module draws its first weights.
    with torch.random.fork_rng(devices=[]):
        return eval(source, {"torch": torch})


def _with_state(module: Module, options: Options, tensors: Sequence[torch.Tensor]) -> Callable[..., Any]:
    made = _constructed(module.construct([tuple(tensor.shape) for tensor in tensors], options))
    state = dict(zip(module.attributes(options), tensors, strict=False))
    own = {name: tensor.shape for name, tensor in made.state_dict().items() if tensor.is_floating_point()}
    if own != {name: tensor.shape for name, tensor in state.items()}:
        raise ValueError("its operands are not the state of one module")
    return lambda *args, **keywords: torch.func.functional_call(made, state, args, keywords)


def noting_saved(saved: set[int]) -> AbstractContextManager[None]:
    """Adds to `saved` the memory that autograd keeps for the backward."""

    def note(tensor: torch.Tensor) -> torch.Tensor:
        saved.add(address(tensor))
        return tensor.detach()

    return torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)


def require_value(result: object, of: str) -> None:
    if not isinstance(result, torch.Tensor) or result.dtype != torch.float64 or result.layout != torch.strided:
        raise InvalidProgram(f"{of} must give dense, real tensors of its operands' dtype")
    if is_symbolic_zero(result):
        raise InvalidProgram(f"{of} gives a tensor of zeros that has no memory")
    if result.numel() > MAX_ELEMENTS or result.dim() > MAX_RANK:
        raise InvalidProgram(f"{of} gives shape {tuple(result.shape)}; the limit is {MAX_ELEMENTS} elements")
    _require_moderate(result, of)


def _require_moderate(result: torch.Tensor, of: str) -> None:
    if not (result.detach().abs() <= MAX_MAGNITUDE).all():
        raise InvalidProgram(f"{of} gives values that are not within {MAX_MAGNITUDE} of zero")


@functools.cache
def _names_for(preludes: tuple[str, ...]) -> dict[str, Any]:
    names: dict[str, Any] = {"torch": torch, "F": torch.nn.functional}
    exec("\n".join(preludes), names)
    return names


def run_op(op: Op, call: Call, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """The op's result, or its target. It raises what PyTorch does."""
    scope: dict[str, Any] = {"function": op.function, **{f"a{i}": tensor for i, tensor in enumerate(tensors)}}
    scope["module"] = op.module and _with_state(op.module, call.options, tensors[1:])
    source = spelled(op, call)
    exec(
        _compiled(f"a0 = {source}" if op.returns else source),
        _names_for(() if op.stand_in else op.torch_prelude) | scope,
        scope,
    )
    return scope["a0"]


def evaluate(op: Op, call: Call, tensors: Sequence[torch.Tensor], saved: set[int], sizes: range) -> torch.Tensor:
    """The same within the limits of a program, or else InvalidProgram."""
    spelled(op, call)
    if "index" in call.options and not tensors[0].numel():
        raise InvalidProgram(f"{call.op} indexes an empty tensor, whose bounds PyTorch may not check")
    try:
        if op.undefined and op.undefined(tuple(tensors[0].shape), call.options):
            raise ValueError("it is undefined with these options")
        with noting_saved(saved), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = run_op(op, call, tensors)
    except (
        RuntimeError,
        IndexError,
        KeyError,
        TypeError,
        ValueError,
        NameError,
        AssertionError,
        ArithmeticError,
        SyntaxError,
    ) as error:
        raise InvalidProgram(f"{call.op}({', '.join(call.args)}): {error}") from error
    if result.numel() not in sizes or result.dim() > MAX_RANK:
        raise InvalidProgram(
            f"{call.op} gives shape {tuple(result.shape)}; the limit is {sizes[0]} to {sizes[-1]} elements"
        )
    _require_moderate(result, call.op)
    return result


def make_input(spec: Input, integers: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """What the caller starts from, and what it passes on."""
    rank = len(spec.shape)
    fits = all(rank in layout.ranks for layout in layouts(spec))
    if spec.size > MAX_ELEMENTS or not fits or (spec.role == "scalar" and rank):
        raise InvalidProgram(f"{spec.name} has over {MAX_ELEMENTS} elements, or the wrong rank for its layout")
    if spec.values and (len(spec.values) != spec.size or integers):
        raise InvalidProgram(f"{spec.name} needs one of its `values` for each element, and a program not on integers")

    def arranged(form: str, tensor: torch.Tensor) -> torch.Tensor:
        return eval(form.format("tensor"), {"torch": torch, "tensor": tensor})

    dense, view = laid_out(spec)
    first = arranged(dense, torch.from_numpy(input_data(spec, 0, integers)).clone())
    if spec.role == "activation":
        with torch.enable_grad():
            return first.requires_grad_(), arranged(view or "{}.clone()", first)
    first = arranged(view or "{}", first).detach().requires_grad_(spec.requires_grad)
    return first, first
