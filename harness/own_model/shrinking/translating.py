"""Writes Dynamo's FX graph as ops in the spelling of a model: with Functions, checkpoints, hooks and `with` blocks."""

import itertools
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.fx.graph
from torch.fx import GraphModule, Node, map_arg

from ....strategies.ir.text import function, indented, numbering, tupled
from .. import internals
from ..reach import TORCH_FOLDER
from .graph import CHECKPOINT, WITH, Block, NoLiteral, Op, Source, lines_of, literal

_PUBLIC = {"torch": torch, "F": torch.nn.functional, "torch.linalg": torch.linalg, "torch.fft": torch.fft}
_PUBLIC |= {"torch.special": torch.special}
_FRAME = re.compile(r'File "(.*)", line (\d+)')
# These open a level of torch.func, which an op that is cut out or fails would leave open.
_TRANSFORMS = ("_increment_nesting", "_enter_dual_level")
_GRAD_MODES = {True: "torch.enable_grad()", False: "torch.no_grad()"}


class Translator:
    """Raises NoLiteral for a graph that it cannot write."""

    def __init__(self, new_input: Callable[[torch.Tensor], str], new_name: Callable[[str], str] | None = None) -> None:
        self._new_input, self._new_name = new_input, new_name or numbering()
        self._blocks: list[Block] = []
        self._numbers = itertools.count(1)
        self.ops: list[Op] = []

    def inline(self, module: GraphModule, arguments: Sequence[Any]) -> Any:
        """Adds its ops, and returns what it does, with a `Source` for each value."""
        values: dict[Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                held = operator.attrgetter(node.target)(module)
                values[node] = Source(self._new_input(held)) if isinstance(held, torch.Tensor) else held
            elif node.op == "call_module":
                raise NoLiteral("the graph calls a module")
            elif node.op != "placeholder":
                values[node] = self._call(node, list(args), dict(kwargs))
        raise NoLiteral("the graph returns nothing")

    def _call(self, node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        name = node.target if isinstance(node.target, str) else node.target.__name__
        if name.endswith(_TRANSFORMS):
            raise NoLiteral("the graph holds a torch.func transform")
        if node.target is operator.getitem and isinstance(args[0], list | tuple):
            return args[0][args[1]]
        if special := getattr(self, f"_call_{name.strip('_')}", None) if node.op == "call_function" else None:
            return special(node, *args, **kwargs)
        if not node.users and not isinstance(node.meta.get("example_value"), torch.Tensor | tuple | list):
            # A size that nothing reads, or a call that only keeps books.
            if not any(isinstance(each.meta.get("example_value"), torch.Tensor) for each in node.all_input_nodes):
                return None
            if name in ("size", "stride", "dim"):
                return None
        if node.target is operator.setitem:
            return self._write(node, f"{literal(args[0])}[{_index(args[1])}] = {literal(args[2])}", None)
        if node.op == "call_function" and name in torch.fx.graph.inplace_methods and _is_tensor(node.args[0]):
            return self._write(node, torch.fx.graph.inplace_methods[name].format(*map(literal, args)), args[0])
        definitions: list[str] = []
        args = [self._function(each, definitions) if isinstance(each, GraphModule) else each for each in args]
        code = _spelled(node, name, args, kwargs)
        if node.op == "call_method" and name.endswith("_") and not name.endswith("__"):
            return self._write(node, code, args[0])
        return self._add(node, code, definitions)

    def _write(self, node: Node, code: str, written: Any) -> Any:
        self.ops.append(Op((), code, blocks=tuple(self._blocks), where=_where(node)))
        return written

    def _add(self, node: Node, code: str, definitions: Sequence[str] = (), count: int | None = None) -> Any:
        example = node.meta.get("example_value")
        if count is None and isinstance(example, list | tuple) and not isinstance(example, torch.Size):
            count = len(example) or None
        results = tuple(self._new_name("t") for _ in range(count or 1))
        self.ops.append(Op(results, code, bool(count), tuple(self._blocks), tuple(definitions), _where(node)))
        return [Source(name) for name in results] if count else Source(results[0])

    def _body(self, module: GraphModule, definitions: list[str]) -> tuple[list[str], list[str], Any]:
        """The parameters, the lines and the result of a subgraph that stays a function."""
        parameters = [self._new_name("t") for _ in module.graph.find_nodes(op="placeholder")]
        inner = Translator(self._no_input, self._new_name)
        result = inner.inline(module, [Source(name) for name in parameters])
        definitions += [text for op in inner.ops for text in op.definitions]
        ops = inner.ops
        if all(op.blocks[:1] and op.blocks[0].text == _GRAD_MODES[False] for op in ops):
            # Both passes of a Function run so anyway.
            ops = [replace(op, blocks=op.blocks[1:]) for op in ops]
        return parameters, list(lines_of(ops, re.findall(r"\w+", literal(result)))), result

    @staticmethod
    def _no_input(_: torch.Tensor) -> str:
        raise NoLiteral("a subgraph holds a constant tensor")

    def _function(self, module: GraphModule, definitions: list[str]) -> Source:
        parameters, lines, result = self._body(module, definitions)
        name = self._new_name("body")
        definitions.append("\n".join(function(name, parameters, [*lines, f"return {literal(result)}"])))
        return Source(name)

    # The ops that are not written as a plain call, by their names.

    def _call_set_grad_enabled(self, _: Node, enabled: bool) -> None:
        opened = [block for block in self._blocks if block.text in _GRAD_MODES.values()]
        if opened and opened[-1].text != _GRAD_MODES[enabled]:
            self._blocks.remove(opened[-1])
        else:
            self._blocks.append(Block(WITH, _GRAD_MODES[enabled], next(self._numbers)))

    def _call_enter_autocast(self, _: Node, device: str, dtype: Any = None, enabled: bool = True, *rest: Any) -> Block:
        text = f"torch.autocast({device!r}, {dtype if enabled else 'enabled=False'})"
        self._blocks.append(Block(WITH, text, next(self._numbers)))
        return self._blocks[-1]

    def _call_exit_autocast(self, _: Node, block: Block) -> None:
        self._blocks.remove(block)

    def _call_tag_activation_checkpoint(self, _: Node, body: GraphModule, *args: Any, **options: Any) -> Any:
        block = Block(CHECKPOINT, f"use_reentrant={bool(options.get('use_reentrant'))}", next(self._numbers))
        self._blocks.append(block)
        result = self.inline(body, args)
        self._blocks.remove(block)
        return result

    def _call_register_hook(self, node: Node, tensor: Source, body: GraphModule, *args: Any) -> Source:
        definitions: list[str] = []
        call = f"{self._function(body, definitions).text}({', '.join(['grad', *map(literal, args)])})"
        code = f"{tensor.text}.register_hook(lambda grad: {call})"
        self.ops.append(Op((), code, False, tuple(self._blocks), tuple(definitions), _where(node)))
        return tensor

    def _call_autograd_function_apply(
        self, node: Node, forward: GraphModule, backward: GraphModule, *args: Any, **marks: Any
    ) -> Any:
        definitions: list[str] = []
        parameters, lines, (results, saved) = self._body(forward, definitions)
        results = list(results) if isinstance(results, list | tuple) else [results]
        for method, key in {"mark_dirty": "dirty_idx", "mark_non_differentiable": "non_differentiable_idx"}.items():
            if marked := [literal(results[index]) for index in marks.get(key, ())]:
                lines.append(f"ctx.{method}({', '.join(marked)})")
        received, backward_lines, gradients = self._body(backward, definitions)
        cotangents, restored = received[: len(received) - len(saved)], received[len(received) - len(saved) :]
        used = set(re.findall(r"\w+", "\n".join([*backward_lines, literal(gradients)])))
        kept = [(index, literal(each), name) for index, (each, name) in enumerate(zip(saved, restored, strict=True))]
        tensors = [each for each in kept if each[2] in used and each[0] in marks.get("saved_for_backward_idx", ())]
        for _, value, name in (each for each in kept if each[2] in used and each not in tensors):
            lines.append(f"ctx.saved_{name} = {value}")
            backward_lines.insert(0, f"{name} = ctx.saved_{name}")
        if tensors:
            lines.append(f"ctx.save_for_backward({', '.join(value for _, value, _ in tensors)})")
            backward_lines.insert(0, f"{tupled([name for *_, name in tensors])} = ctx.saved_tensors")
        name = self._new_name("Function")
        methods = [
            *_static("forward", parameters, lines, results),
            *_static("backward", cotangents, backward_lines, gradients),
        ]
        definitions.append("\n".join([f"class {name}(torch.autograd.Function):", *indented(methods)]))
        code = f"{name}.apply({', '.join(map(literal, args))})"
        made = self._add(node, code, definitions, len(results) if len(results) > 1 else 0)
        return made if len(results) > 1 else [made]


def _static(name: str, parameters: list[str], lines: list[str], results: Sequence[Any]) -> list[str]:
    return [
        "@staticmethod",
        *function(name, ["ctx", *parameters], [*lines, f"return {', '.join(map(literal, results))}"]),
    ]


def _is_tensor(argument: Any) -> bool:
    return isinstance(argument, Node) and isinstance(argument.meta.get("example_value"), torch.Tensor)


def _index(index: Any) -> str:
    if isinstance(index, slice):
        parts = ["" if part is None else literal(part) for part in (index.start, index.stop, index.step)]
        return ":".join(parts).removesuffix(":" if index.step is None else "")
    return ", ".join(map(_index, index)) if isinstance(index, tuple) and len(index) > 1 else literal(index)


def _spelled(node: Node, name: str, args: list[Any], kwargs: dict[str, Any]) -> str:
    if node.target is operator.getitem:
        return f"{literal(args[0])}[{_index(args[1])}]"
    if node.target is getattr:
        return f"{literal(args[0])}.{args[1]}"
    texts = [*map(literal, args), *(f"{key}={literal(value)}" for key, value in kwargs.items())]
    if node.op == "call_method":
        return f"{texts[0]}.{name}({', '.join(texts[1:])})"
    if getattr(operator, name, None) is node.target:
        plain = name[1:] if name in torch.fx.graph.inplace_methods else name
        if form := torch.fx.graph.magic_methods.get(plain):
            return form.format(*(f"({text})" if text.startswith("-") else text for text in texts))
    return f"{_public_name(node.target, name)}({', '.join(texts)})"


def _public_name(target: Any, name: str) -> str:
    for prefix, module in _PUBLIC.items():
        for short in (name, name.partition("_")[2]):
            if short and vars(module).get(short) is target:
                return f"{prefix}.{short}"
    qualified = internals.qualified_name(target)
    if not qualified.startswith("torch."):
        raise NoLiteral(f"the graph calls {qualified}")
    return qualified


def _where(node: Node) -> str:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return next((f"{path}:{line}" for path, line in reversed(frames) if not path.startswith(TORCH_FOLDER)), "")
