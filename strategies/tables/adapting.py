"""Turns a sample into a call that a program can hold, and finds which of its operands the program may compute."""

import contextlib
import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec.structs import replace

from ..ir.expression import RESULT, Expression, called, holds_operand, operand, substituted
from ..ir.facts import InvalidProgram
from ..ir.program import SMALL, DType
from ..ir.steps import Shape
from .catalog import Entry, Sample, SampleTensor
from .invocation import Invocation, refusing
from .opaque import Arrays, results_at
from .vetting import raw_result, vet

# Well within what the steps after it may be given.
_MAX_MAGNITUDE = 64
_MAX_RESULTS, _MAX_OPERANDS, _MAX_RANK = 3, 24, 5
# Past this bfloat16 would change an index.
_MAX_INTEGER = 256
_DTYPE, _DEVICE = called("Tensor.dtype", operand(0)), called("Tensor.device", operand(0))


class Operand(NamedTuple):
    shape: Shape
    # The sample's own numbers, unless any will do.
    values: tuple[float, ...] = ()


class Adapted(NamedTuple):
    invocation: Invocation
    operands: list[Operand]

    def numbers(self, seed: int = 0) -> Arrays:
        stream = np.random.default_rng(seed)
        return [np.reshape(x.values or stream.uniform(-2, 2, x.shape), x.shape) for x in self.operands]


class Manner(NamedTuple):
    """The choices that a sample leaves open."""

    dtype: DType = "float64"
    in_place: bool = False
    # Complex operands have their conjugate bit set.
    conjugated: bool = False
    # Which of several results is left unused, if any.
    unused: int | None = None


def adapted(entry: Entry, sample: Sample, manner: Manner) -> Adapted:
    """With as many free operands as it can have. Raises InvalidProgram, with the reason, if it cannot be used."""
    if manner.dtype not in entry.dtypes:
        raise InvalidProgram(f"its entry lacks {manner.dtype}")
    if len(sample.tensors) > _MAX_OPERANDS:
        raise InvalidProgram("it has too many tensors")
    candidates = [] if entry.structured else [i for i in range(len(sample.tensors)) if _may_be_free(entry, sample, i)]
    for free in filter(None, dict.fromkeys([tuple(candidates), tuple(candidates[:1])])):
        with contextlib.suppress(InvalidProgram):
            return _with_results(_on_real_operands(entry, sample, free, manner), manner, is_free=True)
    return _with_results(_on_real_operands(entry, sample, (), manner), manner, is_free=False)


def on_own_numbers(entry: Entry, sample: Sample) -> Adapted:
    """Not vetted, and with its result as it is."""
    return _on_real_operands(entry, sample, (), Manner())


def _may_be_free(entry: Entry, sample: Sample, position: int) -> bool:
    """A function need not check what its operands must be like, so one that looks special keeps its numbers."""
    tensor = sample.tensors[position]
    if tensor.dtype == "bool":
        # The mask of an unsafe op says which of its indices are in range.
        return "unsafe" not in entry.name
    # Without a gradient nothing says which operand is data, and a keyword such as `sorter` may describe the first.
    is_first = position == 0 and not holds_operand(sample.call["keywords"])
    may_be_data = entry.kind == "integer" if "int" in tensor.dtype else not entry.differentiable
    is_data = tensor.requires_grad or (is_first and may_be_data)
    array = np.reshape(tensor.values[0], tensor.shape)
    is_positive = array.size > 3 and (array >= 0).all()
    is_sorted = array.ndim and array.shape[-1] > 1 + tensor.requires_grad and (np.diff(array) >= 0).all()
    if not is_data or is_positive or is_sorted:
        return False
    if array.ndim < 2 or min(array.shape[-2:]) < 2:
        return True
    is_triangular = not np.tril(array, -1).any() or not np.triu(array, 1).any()
    return not (is_triangular or np.array_equal(array, array.swapaxes(-1, -2)))


def _on_real_operands(entry: Entry, sample: Sample, free: Collection[int], manner: Manner) -> Adapted:
    operands: list[Operand] = []
    constants, made = [], {}
    for position, tensor in enumerate(sample.tensors):
        own = range(len(operands), len(operands) + len(tensor.values))
        constants += [] if position in free or tensor.requires_grad else own
        operands += [Operand(tensor.shape, () if position in free else values) for values in tensor.values]
        made[position] = _made_from(list(map(operand, own)), tensor, position in free, manner)
    if not operands:
        # It tells a factory the dtype and the device.
        operands, constants = [Operand((), (1.0,))], [0]
    call = substituted(substituted(sample.call, "operand", made), "name", {"dtype": _DTYPE, "device": _DEVICE})
    if not sample.tensors:
        call["keywords"]["device"] = _DEVICE
    name = call["function"].rpartition(".")[2]
    writes = name.endswith("_") and not name.endswith("__")
    if writes or (manner.in_place and sample.in_place):
        first, *others = call["arguments"]
        function = call["function"] if writes else sample.in_place
        call = {**call, "function": function, "arguments": [called("Tensor.clone", first), *others]}
    invocation = Invocation(
        call,
        module=sample.module,
        training=sample.training,
        constants=tuple(constants),
        is_derivative=not (entry.structured or entry.skips_gradcheck or sample.partly_defined),
        pattern=entry.name if entry.kind == "attention" else None,
    )
    # An LSTM whose weights have other shapes kills the process.
    has_state = sample.module and holds_operand(call["arguments"][1])
    if invocation.is_internal or constants or has_state:
        invocation = replace(invocation, shapes=tuple(each.shape for each in operands))
    return Adapted(invocation, operands)


def _made_from(halves: list[Expression], tensor: SampleTensor, is_free: bool, manner: Manner) -> Expression:
    if len(halves) == 2:
        if manner.conjugated:
            return called("Tensor.conj", called("torch.complex", halves[0], called("Tensor.neg", halves[1])))
        return called("torch.complex", *halves)
    if tensor.dtype == "bool":
        return called("Tensor.gt", halves[0], 0)
    if "int" in tensor.dtype:
        if not is_free and max(map(abs, tensor.values[0])) > _MAX_INTEGER:
            raise InvalidProgram("its integers are large")
        numbers = called("Tensor.mul", halves[0], 4) if is_free else halves[0]
        return called("Tensor.to", numbers, {"constant": tensor.dtype})
    # A layer may update its statistics.
    is_statistic = not (is_free or tensor.requires_grad) and len(tensor.shape) == 1
    return called("Tensor.clone", halves[0]) if is_statistic else halves[0]


def _with_results(draft: Adapted, manner: Manner, is_free: bool) -> Adapted:
    """Free operands are tried on several sets of numbers, since each trial has its own."""
    datasets = [draft.numbers(seed) for seed in range(3 if is_free else 1)]
    raw, narrows = raw_result(draft.invocation, datasets[0])
    dtype = getattr(torch, manner.dtype)
    with refusing():
        (typed,) = draft.invocation.runnable(len(draft.operands))(*(torch.tensor(x).to(dtype) for x in datasets[0]))
    pairs = zip(_tensors_in(raw), _tensors_in(typed), strict=False)
    found = [(path, tensor) for (path, wide), (_, tensor) in pairs if _can_be_value(wide)][:_MAX_RESULTS]
    if "unsafe" in draft.invocation.name:
        # Its schema hides that it returns views, so compiled code need not.
        found = [(called("Tensor.clone", path), tensor) for path, tensor in found]
    if manner.unused is not None and len(found) > 1:
        del found[manner.unused % len(found)]
    if not found:
        raise InvalidProgram("it returns no small, finite and dense tensor")

    def vetted(by_magnitude: bool) -> Adapted:
        results = tuple(_as_real(path, tensor, dtype, narrows, by_magnitude) for path, tensor in found)
        is_derivative = draft.invocation.is_derivative and not narrows
        invocation = replace(draft.invocation, results=results, narrows=narrows, is_derivative=is_derivative)
        for numbers in datasets:
            vet(invocation, numbers, must_be_smooth=is_free)
        return Adapted(_scaled_down(invocation, datasets), draft.operands)

    try:
        return vetted(by_magnitude=False)
    except InvalidProgram:
        if not any(tensor.is_complex() for _, tensor in found):
            raise
    # The phase of an eigenvector or a singular vector is arbitrary, and autograd refuses a loss that depends on it.
    return vetted(by_magnitude=True)


def _tensors_in(result: Any, path: Expression = RESULT) -> Iterator[tuple[Expression, torch.Tensor]]:
    if isinstance(result, torch.Tensor) and result.layout == torch.strided:
        yield path, result
    for position, item in enumerate(result if isinstance(result, list | tuple) else ()):
        yield from _tensors_in(item, {"item": [path, position]})


def _can_be_value(tensor: torch.Tensor) -> bool:
    fits = 0 < tensor.numel() <= 4 * SMALL and tensor.dim() + tensor.is_complex() <= _MAX_RANK
    return fits and bool(tensor.isfinite().all())


def _as_real(
    path: Expression, tensor: torch.Tensor, dtype: torch.dtype, narrows: bool, by_magnitude: bool
) -> Expression:
    if tensor.is_complex() and by_magnitude:
        path = called("Tensor.abs", path)
    elif tensor.is_complex():
        path = called("torch.view_as_real", called("Tensor.resolve_conj", path))
    return path if tensor.real.dtype == dtype and not narrows else called("Tensor.to", path, _DTYPE)


def _scaled_down(invocation: Invocation, datasets: list[Arrays]) -> Invocation:
    with refusing():
        first, *others = (results_at(invocation.runnable(len(numbers)), numbers) for numbers in datasets)
    if any([x.shape for x in other] != [x.shape for x in first] for other in others):
        raise InvalidProgram("its shape depends on its numbers")

    def scaled(result: Expression, largest: float) -> Expression:
        if largest <= _MAX_MAGNITUDE:
            return result
        return called("Tensor.div", result, 2.0 ** math.ceil(math.log2(largest / _MAX_MAGNITUDE)))

    return replace(invocation, results=tuple(map(scaled, invocation.results, (abs(x).max() for x in first))))
