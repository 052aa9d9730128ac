"""A call of PyTorch's functions as JSON data, and its source. It can name nothing that reads a file or runs code.

None, a bool, a number, a string and a list stand for themselves. `source` has every other form.
"""

import functools
import importlib
import inspect
import keyword
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Expression = Any

RESULT: Expression = {"name": "result"}
FUNCTIONAL_CALL = "torch.func.functional_call"

_PATH = re.compile(
    r"(?P<space>Tensor|torch(\.(linalg|fft|special|nn|nn\.functional|masked|signal\.windows))?)\.(?P<name>\w+)",
    re.ASCII,
)
_ATEN = re.compile(r"torch\.ops\.aten\.(?P<name>\w+)(\.(?P<overload>\w+))?", re.ASCII)
_PROPERTIES = ("T", "H", "mT", "mH", "dtype", "device")
# Every function that these define is one of tensors.
_OWNERS = ("torch.masked", "torch.signal", "torch.nn.functional", "torch._C._nn")
# Methods that are no aten op of their name.
_METHODS = re.compile(
    r"__(getitem|r(add|sub|mul|div|mod|pow|matmul|and|or|xor))__|c?(double|float|half)|bfloat16|bool|byte|char|short|int|long"
)
# These read a file, or write wherever their indices say.
_UNSAFE = re.compile(r"from_file|save|load|.*_with_indices_backward")


def operand(position: int) -> Expression:
    return {"operand": position}


def called(function: str, *arguments: Expression, **keywords: Expression) -> Expression:
    """A method or a property is `Tensor.NAME`, and its first argument is the tensor."""
    return {"function": function, "arguments": list(arguments), "keywords": keywords}


def parts(expression: Expression) -> Iterator[Expression]:
    """Itself and all that it holds."""
    yield expression
    if isinstance(expression, list | dict):
        for part in expression.values() if isinstance(expression, dict) else expression:
            yield from parts(part)


def holds_operand(expression: Expression) -> bool:
    return any(isinstance(part, dict) and "operand" in part for part in parts(expression))


def substituted(expression: Expression, kind: str, by_value: Mapping[Any, Expression]) -> Expression:
    """With each `{kind: value}` replaced."""
    if isinstance(expression, list):
        return [substituted(part, kind, by_value) for part in expression]
    if not isinstance(expression, dict):
        return expression
    if list(expression) == [kind]:
        return by_value.get(expression[kind], expression)
    return {key: substituted(part, kind, by_value) for key, part in expression.items()}


def with_less(call: Expression) -> Iterator[Expression]:
    """Without one of its keywords that hold no operand, which leaves the function's default."""
    for key, value in call["keywords"].items() if call else ():
        if not holds_operand(value):
            yield {**call, "keywords": {other: each for other, each in call["keywords"].items() if other != key}}


def source(expression: Expression, operands: Sequence[str], **names: str) -> str:
    """Raises ValueError for anything but the forms below."""

    def of(part: Expression) -> str:
        return source(part, operands, **names)

    match expression:
        case None | bool() | int() | float() | str():
            return repr(expression)
        case list():
            return f"[{', '.join(map(of, expression))}]"
        case {"function": str(function), "arguments": list(arguments), "keywords": dict(keywords)}:
            return _call(function, list(map(of, arguments)), {key: of(value) for key, value in keywords.items()})
        case {"operand": int(position)} if 0 <= position < len(operands):
            return operands[position]
        case {"name": str(name)} if name in names:
            return names[name]
        case {"tuple": list(items)}:
            return f"({', '.join(map(of, items))}{',' * (len(items) == 1)})"
        case {"pairs": list(pairs)} if all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            return "{" + ", ".join(f"{of(key)}: {of(value)}" for key, value in pairs) + "}"
        case {"item": [whole, index]}:
            return f"{of(whole)}[{of(index)}]"
        case {"slice": [start, stop, step]}:
            return f"slice({of(start)}, {of(stop)}, {of(step)})"
        case {"ellipsis": None}:
            return "..."
        case {"float": "inf" | "-inf" | "nan" as text}:
            return f"float({text!r})"
        case {"complex": [real, imaginary]}:
            return f"complex({of(real)}, {of(imaginary)})"
        case {"constant": str(name)} if _is_constant(name):
            return f"torch.{name}"
    raise ValueError(f"{str(expression)[:80]} is not a form that a call can have")


def _call(function: str, arguments: list[str], keywords: dict[str, str]) -> str:
    if not is_allowed(function):
        raise ValueError(f"{function!r} is not one of this PyTorch's functions of tensors")
    if odd := [key for key in keywords if not (key.isidentifier() and key.isascii()) or keyword.iskeyword(key)]:
        raise ValueError(f"{odd[0]!r} is not a keyword")
    arguments = [*arguments, *(f"{key}={value}" for key, value in keywords.items())]
    if not function.startswith("Tensor."):
        return f"{function.replace('torch.nn.functional.', 'F.')}({', '.join(arguments)})"
    if len(arguments) == len(keywords):
        raise ValueError(f"{function} needs a tensor")
    name, (tensor, *others) = function.removeprefix("Tensor."), arguments
    if name == "__getitem__":
        return f"{tensor}[{', '.join(others)}]"
    return f"{tensor}.{name}({', '.join(others)})" if name not in _PROPERTIES else f"{tensor}.{name}"


def _torch() -> Any:
    """Reading a stored program needs none."""
    return importlib.import_module("torch")


def _is_constant(name: str) -> bool:
    torch = _torch()
    return isinstance(vars(torch).get(name), torch.dtype | torch.memory_format | torch.layout)


@functools.cache
def is_allowed(function: str) -> bool:
    """Whether this torch has it as an aten op, a function that tensor subclasses can override, or a module."""
    if aten := _ATEN.fullmatch(function):
        op = _aten(aten["name"])
        return op is not None and aten["overload"] in (None, *op.overloads())
    if not (path := _PATH.fullmatch(function)):
        return function == FUNCTIONAL_CALL
    space, name = path["space"], path["name"]
    found = _torch()
    for part in function.removeprefix("torch.").split("."):
        found = getattr(found, part, None)
    if found is None or _UNSAFE.fullmatch(name):
        return False
    if space == "torch.nn":
        return isinstance(found, type) and issubclass(found, _torch().nn.Module)
    if space == "Tensor":
        return name in _PROPERTIES or bool(_METHODS.fullmatch(name)) or _aten(name) is not None
    is_owned = inspect.isroutine(found) and str(getattr(found, "__module__", "")).startswith(_OWNERS)
    return is_owned or _aten(name) is not None or id(found) in _overridable()


def _aten(name: str) -> Any:
    """Not one of TorchScript's builtins, such as `manual_seed`, which have no kernel."""
    torch = _torch()
    op: Any = None if _UNSAFE.fullmatch(name) else getattr(torch.ops.aten, name, None)
    if not isinstance(op, type(torch.ops.aten.add)):
        return None
    for overload in (getattr(op, each) for each in op.overloads()):
        returns_tensor = any("Tensor" in str(each.type) for each in overload._schema.returns[:1])
        if returns_tensor and torch._C._dispatch_has_kernel(overload.name()):
            return op
    return None


@functools.cache
def _overridable() -> set[int]:
    return {id(function) for function in _torch().overrides.get_testing_overrides()}
