"""Chooses lines of PyTorch's compiler at random, and writes preloads that each break one of them."""

import ast
import inspect
import itertools
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import torch._inductor.decomposition
import torch._inductor.lowering

TORCH = Path(torch.__file__).parent
KINDS = ("decomposition", "lowering", "AOTAutograd", "partitioner")
_OPPOSITES = [(ast.Add, ast.Sub), (ast.Mult, ast.Div), (ast.And, ast.Or)]
_OPPOSITES += [(ast.Lt, ast.GtE), (ast.Gt, ast.LtE), (ast.Eq, ast.NotEq)]
_OTHER = {ast.FloorDiv: ast.Mult, **dict(_OPPOSITES), **{second: first for first, second in _OPPOSITES}}
# Calls that only check or describe.
_IDLE = re.compile(r"_check|log|warn|print|debug|trace_structured|dynamo_timed|isinstance|Error", re.IGNORECASE)

# The functions get new code that keeps its file and line numbers, so `--cover` names the real line.
_PRELOAD = '''\
"""Line {line} of {module}, broken."""

import gc
import importlib
import pathlib
import types


def by_place(code):
    inner = [by_place(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    return {{(code.co_name, code.co_firstlineno): code, **{{key: each[key] for each in inner for key in each}}}}


path = importlib.import_module({module!r}).__file__
lines = pathlib.Path(path).read_text().split("\\n")
right = by_place(compile("\\n".join(lines), path, "exec", dont_inherit=True))
lines[{line} - 1] = {text!r}
wrong = by_place(compile("\\n".join(lines), path, "exec", dont_inherit=True))
changed = {{right[key]: code for key, code in wrong.items() if right[key] != code}}
functions = [each for each in gc.get_objects() if type(each) is types.FunctionType and each.__code__ in changed]
assert functions, "no function has that line"
for function in functions:
    function.__code__ = changed[function.__code__]
'''


class Mutant(NamedTuple):
    kind: str
    path: Path
    function: str
    line: int
    before: str
    after: str
    # The whole line as it then is.
    text: str

    @property
    def place(self) -> str:
        return f"{self.path.relative_to(TORCH.parent)}:{self.line}"

    @property
    def preload(self) -> str:
        module = ".".join(self.path.relative_to(TORCH.parent).with_suffix("").parts).removesuffix(".__init__")
        return _PRELOAD.format(module=module, line=self.line, text=self.text)


def _edits(node: ast.AST) -> Iterator[tuple[ast.expr, str]]:
    """Expressions, each with what could take its place."""
    match node:
        case ast.BinOp(left, op, right) if type(op) in _OTHER:
            yield node, ast.unparse(ast.BinOp(left, _OTHER[type(op)](), right))
        case ast.Compare(left, [op], others) if type(op) in _OTHER:
            yield node, ast.unparse(ast.Compare(left, [_OTHER[type(op)]()], others))
        case ast.BoolOp(op, values):
            yield node, ast.unparse(ast.BoolOp(_OTHER[type(op)](), values))
        case ast.UnaryOp(ast.USub() | ast.Not() | ast.Invert(), operand):
            yield node, ast.unparse(operand)
        case ast.Constant(bool(value)):
            yield node, repr(not value)
        case ast.Constant(int(value) | float(value)):
            yield node, repr(value + 1)
        case ast.If(test) | ast.IfExp(test):
            yield test, f"not ({ast.unparse(test)})"
        case ast.Expr(ast.Call() as call):
            yield call, f"False and {ast.unparse(call)}"
        case ast.Call(function, [ast.Name() as first, ast.Name() as second, *rest], keywords) if first.id != second.id:
            yield node, ast.unparse(ast.Call(function, [second, first, *rest], keywords))


def _is_idle(node: ast.AST) -> bool:
    match node:
        case ast.Assert() | ast.Raise() | ast.arguments() | ast.JoinedStr():
            return True
        case ast.If(body=[body], orelse=[]):
            return _is_idle(body)
        case ast.Call(function) | ast.Expr(ast.Call(function)):
            return bool(_IDLE.search(re.sub(r"\.log(ical|sum|_|[0-9]|$)", "", ast.unparse(function))))
    return False


def _working_parts(node: ast.AST) -> Iterator[ast.AST]:
    if not _is_idle(node):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _working_parts(child)


def _mutants_by_function(kind: str, path: Path) -> dict[int, list[Mutant]]:
    """By the first line of each function. The edits are within one line."""
    source = path.read_text()
    lines, found = source.encode().split(b"\n"), {}
    for function in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)):
        mutants = found[min(node.lineno for node in (function, *function.decorator_list))] = []
        for old, new in (edit for each in function.body for node in _working_parts(each) for edit in _edits(node)):
            if old.lineno == old.end_lineno:
                line = lines[old.lineno - 1]
                text = f"{line[: old.col_offset].decode()}({new}){line[old.end_col_offset :].decode()}"
                mutants.append(Mutant(kind, path, function.name, old.lineno, ast.unparse(old), new, text))
    return found


def _of_registry(kind: str, table: dict) -> list[list[Mutant]]:
    entries = (each for op, each in table.items() if str(op).startswith(("aten.", "prims.")))
    codes = [each.__code__ for each in map(inspect.unwrap, entries) if inspect.isfunction(each)]
    places = sorted({(Path(code.co_filename), code.co_firstlineno) for code in codes})
    files = {path: _mutants_by_function(kind, path) for path in dict(places) if path.is_relative_to(TORCH)}
    return [mutants for path, line in places if (mutants := files.get(path, {}).get(line))]


def _of_files(kind: str, paths: list[Path]) -> list[list[Mutant]]:
    by_line: dict[str, set[Mutant]] = {}
    for path in paths:
        for mutant in itertools.chain(*_mutants_by_function(kind, path).values()):
            by_line.setdefault(mutant.place, set()).add(mutant)
    return [sorted(mutants) for mutants in by_line.values()]


def chosen(seed: int, count: int) -> list[Mutant]:
    """The kinds take turns. Every decomposition, every lowering and every other line is as likely as the next."""
    functorch = TORCH / "_functorch"
    populations = [
        _of_registry(KINDS[0], torch._inductor.decomposition.decompositions),
        _of_registry(KINDS[1], torch._inductor.lowering.lowerings),
        _of_files(KINDS[2], [functorch / "aot_autograd.py", *sorted(functorch.glob("_aot_autograd/*.py"))]),
        _of_files(KINDS[3], [functorch / "partitioners.py"]),
    ]
    stream = random.Random(seed)
    shuffled = [[stream.choice(each) for each in stream.sample(among, len(among))] for among in populations]
    return list(itertools.islice(itertools.chain(*zip(*shuffled, strict=False)), count))
