"""Prints samples of PyTorch's OpInfos, ModuleInfos and attention patterns as the JSON that catalog.py reads.

It is run as a script by the Python under test, which need not have gradsift. Importing the tables changes global
settings of PyTorch, so nothing else runs in that process.
"""

import contextlib
import functools
import importlib
import importlib.util
import inspect
import itertools
import json
import math
import random
import re
import sys
import types
import unittest
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

_SAMPLES_KEPT = 40
# The first is the limit for any input of an ordinary program. An entry with no such sample may go up to the second.
_SMALL, _MAX_ELEMENTS, _MAX_RANK = 512, 2048, 5
_OP_TABLES = re.compile(r"(foreach_\w+_)?op_db")
_WIDEST = {"real": torch.float64, "complex": torch.complex128, "integer": torch.int64, "boolean": torch.bool}
_NARROWER = {
    "real": {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16},
    "complex": {"float32": torch.complex64},
}
_AS_ATEN_OPS = {"Tensor.__eq__": "Tensor.eq", "Tensor.type": "Tensor.to"}


class Unusable(Exception):
    """A sample cannot be stored, and why."""


class Encoder:
    """Makes an expression of a sample's arguments, and collects its tensors."""

    def __init__(self) -> None:
        self.tensors: list[torch.Tensor] = []
        # By its id, the call that gave a tensor.
        self.computed: dict[int, Any] = {}

    def call(self, function: str, args: Iterable[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        arguments = [self.value(arg) for arg in args]
        kept = {key: value for key, value in keywords.items() if key != "requires_grad"}
        encoded = {key: {"name": "device"} if key == "device" else self.value(value) for key, value in kept.items()}
        return {"function": function, "arguments": arguments, "keywords": encoded}

    def value(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.computed.get(id(value)) or {"operand": self._position(value)}
        if isinstance(value, list | tuple):
            items = [self.value(item) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, dict):
            return {"pairs": [[key, self.value(item)] for key, item in value.items()]}
        if value is torch.float64:
            return {"name": "dtype"}
        if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
            return {"constant": str(value).removeprefix("torch.")}
        if isinstance(value, slice):
            return {"slice": [value.start, value.stop, value.step]}
        if isinstance(value, complex):
            return {"complex": [self.value(value.real), self.value(value.imag)]}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is ...:
            return {"ellipsis": None}
        if value == "cpu" if isinstance(value, str) else isinstance(value, torch.device):
            return {"name": "device"}
        if value is None or type(value) in (bool, int, float, str):
            return value
        raise Unusable("an argument is a Python object")

    def _position(self, tensor: torch.Tensor) -> int:
        if tensor.layout != torch.strided or tensor.is_nested:
            raise Unusable("a tensor is not dense")
        if not 0 < tensor.numel() <= _MAX_ELEMENTS or tensor.dim() > _MAX_RANK:
            raise Unusable("a tensor is empty or large")
        if not tensor.isfinite().all():
            raise Unusable("a tensor is not finite")
        if not any(tensor is other for other in self.tensors):
            self.tensors.append(tensor)
        return next(position for position, other in enumerate(self.tensors) if other is tensor)


def _stored(tensor: torch.Tensor) -> dict[str, Any]:
    plain = tensor.detach().resolve_conj()
    halves = [plain.real, plain.imag] if plain.is_complex() else [plain]
    return {
        "shape": list(tensor.shape),
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "requires_grad": tensor.requires_grad,
        "values": [[round(number, 3) for number in half.double().flatten().tolist()] for half in halves],
    }


class _Recorder(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, Any, Any]] = []
        self.results: list[Any] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = (torch.overrides.resolve_name(func) or "").removesuffix(".__get__").replace("torch.Tensor.", "Tensor.")
        self.calls.append((f"torch.ops.{name}" if name.startswith("aten.") else name, args, kwargs or {}))
        self.results.append(func(*args, **(kwargs or {})))
        return self.results[-1]


def _resolved(path: str) -> Any:
    found: Any = torch
    for name in path.removeprefix("torch.").split("."):
        found = getattr(found, name, None)
    return found


def _real_call(info: Any, sample: Any) -> tuple[str, Any, Any]:
    """An entry may wrap its function, for instance to reorder the arguments."""
    args, name = (sample.input, *sample.args), info.name.rpartition(".")[2]
    # Some operators, such as `<<`, are aten ops of their own.
    operator = f"__{getattr(info.operator_variant, '__name__', '').rstrip('_')}__"
    if hasattr(torch.ops.aten, operator) and isinstance(sample.input, torch.Tensor) and random.random() < 0.3:
        return f"Tensor.{operator}", args, sample.kwargs
    for path in (f"torch.{info.name.removeprefix('torch.')}", f"Tensor.{name}", f"torch.ops.aten.{name}"):
        if _resolved(path) is info.op:
            return path, args, sample.kwargs
    with _Recorder() as recorder:
        info.op(*args, **sample.kwargs)
    named = [call for call in recorder.calls if f".{name}" in call[0]]
    if not named:
        raise Unusable("its entry calls no function of that name")
    path, args, keywords = named[-1]
    return path.replace("torch.functional.", "torch."), args, keywords


def _is_identity(function: Any) -> bool:
    return getattr(getattr(function, "__code__", None), "co_code", None) == (lambda x: x).__code__.co_code


def _op_sample(info: Any, sample: Any) -> dict[str, Any]:
    encoder = Encoder()
    call = encoder.call(*_real_call(info, sample))
    in_place = f"Tensor.{getattr(info.inplace_variant, '__name__', '')}"
    can_write = (
        info.supports_inplace_autograd
        and not getattr(sample, "broadcasts_input", True)
        and call["arguments"][:1] == [{"operand": 0}]
    )
    return {
        "call": call,
        "tensors": encoder.tensors,
        "partly_defined": not _is_identity(getattr(sample, "output_process_fn_grad", lambda x: x)),
        "in_place": in_place
        if can_write and info.inplace_variant and _resolved(in_place) is info.inplace_variant
        else None,
    }


def _module_sample(info: Any, sample: Any, training: bool) -> dict[str, Any]:
    made, forward = sample.constructor_input, sample.forward_input
    if forward is None:
        raise Unusable("it has no input")
    keywords = {key: value for key, value in made.kwargs.items() if key not in ("device", "dtype")}
    encoder = Encoder()
    constructor = encoder.call(f"torch.nn.{info.module_cls.__name__}", made.args, keywords)
    if encoder.tensors:
        raise Unusable("its constructor takes a tensor")
    module = info.module_cls(*made.args, **keywords).double()
    state = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    if any(map(torch.nn.parameter.is_lazy, state.values())):
        raise Unusable("it makes its parameters in its first call")
    arguments = [encoder.value(part) for part in (tuple(forward.args), dict(forward.kwargs), state)]
    call = {
        "function": "torch.func.functional_call",
        "arguments": [{"name": "module"}, arguments[2], arguments[0], *([arguments[1]] if forward.kwargs else [])],
        "keywords": {},
    }
    return {"call": call, "tensors": encoder.tensors, "module": constructor, "training": training}


def _some(makers: Callable[[], Iterable[Callable[[], dict[str, Any]]]]) -> dict[str, Any]:
    """Up to a number of the samples that can be stored, and why others could not."""
    torch.manual_seed(0)
    random.seed(0)
    samples, large, reasons = [], [], set()
    try:
        shuffled = list(makers())
    except Exception as error:
        return {"samples": [], "reasons": [f"its samples cannot be made: {type(error).__name__}"]}
    random.shuffle(shuffled)
    for make in shuffled:
        try:
            sample = make()
        except Exception as error:
            reasons.add(str(error) if isinstance(error, Unusable) else f"eager raises {type(error).__name__}")
            continue
        (samples if all(tensor.numel() <= _SMALL for tensor in sample["tensors"]) else large).append(sample)
        if len(samples) == _SAMPLES_KEPT:
            break
    kept = [{**sample, "tensors": list(map(_stored, sample["tensors"]))} for sample in samples or large[:8]]
    return {"samples": kept, "reasons": sorted(reasons)}


def _skips_gradcheck(info: Any) -> bool:
    marks = [each for each in info.decorators if getattr(each, "device_type", None) in (None, "cpu")]
    for mark in (each for each in marks if getattr(each, "active_if", False)):
        if mark.test_name == "test_fn_grad" or (mark.test_name is None and mark.cls_name == "TestBwdGradients"):
            return True
    return False


def op_entries(table: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for info in table:
        name = ".".join(filter(None, (info.name, info.variant_test_name)))
        kinds = [kind for kind, dtype in _WIDEST.items() if dtype in info.dtypes]
        for kind in kinds or ["real"]:
            dtype = _WIDEST[kind]
            differentiable = info.supports_autograd and kind in _NARROWER and dtype in info.backward_dtypes
            supported = info.backward_dtypes if differentiable else info.dtypes
            narrower = _NARROWER.get(kind, dict.fromkeys(_NARROWER["real"], dtype))
            entry = {
                "name": name,
                "kind": kind,
                "differentiable": info.supports_autograd,
                "dtypes": ["float64", *(each for each, own in narrower.items() if own in supported)],
                # A wrapper stands for a structure, such as symmetry, that a step in any direction would break.
                "structured": info.gradcheck_wrapper.__code__.co_code != type(info).gradcheck_wrapper.__code__.co_code,
                "skips_gradcheck": _skips_gradcheck(info),
                "on_cuda": dtype in info.supported_dtypes("cuda"),
            }
            if not kinds:
                yield {**entry, "samples": [], "reasons": ["it has no 64-bit dtype on a CPU"]}
            elif info.has_nondeterministic_output or getattr(info, "skip_correctness_check_compile_vs_eager", False):
                yield {**entry, "samples": [], "reasons": ["its entry says that results may differ"]}
            else:
                # `sample_inputs` would look at the stack for every sample, which takes most of the time.
                def makers(info: Any = info, dtype: Any = dtype, grad: bool = differentiable) -> Any:
                    lists = {"num_input_tensors": [2]} if info.name.startswith("_foreach") else {}
                    samples = info.sample_inputs_func(info, "cpu", dtype, grad, **lists)
                    return [lambda sample=sample: _op_sample(info, sample) for sample in samples]

                yield entry | _some(makers)


def module_entries(table: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for info in table:

        def makers(info: Any = info) -> Any:
            for training in (True, False) if info.train_and_eval_differ else (True,):
                for sample in info.module_inputs_func(info, "cpu", torch.float64, True, training):
                    yield lambda sample=sample, training=training: _module_sample(info, sample, training)

        entry = {"name": info.name, "kind": "module", "differentiable": True, "dtypes": ["float64", "float32"]}
        yield entry | _some(makers)


def _attention_operand(name: str, example: torch.Tensor, features: int, learns_mask: bool) -> torch.Tensor:
    shape = [{16: features, 128: 4, 1024: 2}.get(length, length) for length in example.shape]
    if example.dtype == torch.bool:
        return torch.rand(shape) < 0.7
    numbers = 4 * torch.rand(shape, dtype=torch.float64) - 2
    # Some patterns look for a mask's zeros.
    return numbers.round() if "mask" in name and not learns_mask else numbers.requires_grad_()


def _attention_sample(pattern: Any, examples: list[Any], features: int, scale: float, learns_mask: bool) -> Any:
    """The calls that the pattern makes, nested into one expression."""
    given = iter(examples)
    operands = {
        name: 0.0
        if "dropout" in name
        else scale
        if "scale" in name
        else _attention_operand(name, next(given), features, learns_mask)
        for name in inspect.signature(pattern).parameters
    }
    encoder = Encoder()
    for operand in operands.values():
        encoder.value(operand)
    with _Recorder() as recorder:
        result = pattern(**operands)
    for (name, args, keywords), made in zip(recorder.calls, recorder.results, strict=True):
        if isinstance(made, torch.Tensor):
            # The least float64, which stands for minus infinity, would overflow in a program of another dtype.
            args = [
                max(arg, torch.finfo(torch.float32).min) if type(arg) is float and math.isfinite(arg) else arg
                for arg in args
            ]
            encoder.computed[id(made)] = encoder.call(_AS_ATEN_OPS.get(name, name), args, keywords)
    return {"call": encoder.value(result[0] if isinstance(result, tuple) else result), "tensors": encoder.tensors}


def attention_entries() -> Iterator[dict[str, Any]]:
    """The ways to write attention out that Inductor rewrites into one op."""
    registered = importlib.import_module("torch._inductor.fx_passes.fuse_attention")._get_sfdp_patterns("cpu")
    by_name: dict[str, dict[str, Any]] = {}
    for _, each in registered:
        pattern, tensors = each["search_fn"], [example for example in each["example_inputs"] if example.dim()]
        by_name.setdefault(pattern.__name__.strip("_"), {})[str([x.shape for x in tensors])] = pattern, tensors
    for name, examples in by_name.items():
        variants = itertools.product(examples.values(), (8, 3), (2.0, 0.6, -1.5), (False, True))
        makers = [functools.partial(_attention_sample, *example, *rest) for example, *rest in variants]
        entry = {"name": name, "kind": "attention", "differentiable": True}
        yield entry | {"dtypes": ["float64", "float32", "bfloat16"]} | _some(makers.copy)


def main() -> None:
    if importlib.util.find_spec("expecttest") is None:
        # The tables import it for a base class of tests, and torch does not depend on it.
        stand_in: Any = types.ModuleType("expecttest")
        stand_in.TestCase, stand_in.ACCEPT = unittest.TestCase, False
        sys.modules["expecttest"] = stand_in
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with contextlib.redirect_stdout(sys.stderr):
        tables = vars(importlib.import_module("torch.testing._internal.common_methods_invocations"))
        ops = [info for name in sorted(tables) if _OP_TABLES.fullmatch(name) for info in tables[name]]
        modules = importlib.import_module("torch.testing._internal.common_modules").module_db
        entries = [*op_entries(ops), *module_entries(modules), *attention_entries()]
    print(json.dumps({"format": 1, "entries": entries}, separators=(",", ":")))


if __name__ == "__main__":
    main()
