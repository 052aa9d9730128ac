"""A finding's title, in PyTorch's words: what goes wrong, and the ops and settings that it needs."""

import ast
import re

import torch

from ...oracles.judge.verdict import Symptom
from ...strategies.constructs.construct import Region
from ...strategies.constructs.registry import CONSTRUCTS, held_by
from ...strategies.ir.program import Program, dtypes
from ...strategies.ir.steps import Call, calls
from ...strategies.ops import OPS
from ...strategies.ops.op import spell
from ...strategies.tracing.validate import trace
from ..triage.bug import Bug

_WHO = {
    "eager": "Eager PyTorch",
    "dynamo": "Dynamo",
    "aot": "AOTAutograd",
    "decomposition": "A decomposition",
    "compiled_autograd": "Compiled autograd",
    "inductor": "Inductor",
    "cudagraphs": "Inductor with CUDA graphs",
    "torchscript": "TorchScript",
    "backend": "The custom backend",
}
_WHAT = {
    "gradient": "gives a wrong gradient",
    "output": "gives a wrong output",
    "state": "leaves wrong values in a tensor",
    "effect": "passes wrong values to a side effect",
    "error": "raises an error",
    "crash": "crashes the process",
    "hang": "hangs",
    "lost": "loses a side effect",
    "repeated": "repeats a side effect",
    "order": "reorders side effects",
    "shape": "gives a wrong shape",
    "dtype": "gives a wrong dtype",
    "requires_grad lost": "drops requires_grad",
    "requires_grad gained": "adds requires_grad",
    "gradient strides": "gives .grad the wrong strides",
    "strides": "gives an output other strides",
    "None-ness": "gives zeros where eager has None, or the reverse,",
    "saved tensor gained": "saves what a checkpoint should recompute",
    "open transform gained": "leaves a transform of torch.func open",
    "input alias gained": "returns an alias of an input where eager returns a copy",
    "input alias lost": "returns a copy where eager returns an alias of an input",
    "output alias gained": "returns outputs that share memory where eager's do not",
    "output alias lost": "returns separate outputs where eager's share memory",
}
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow", ast.MatMult: "matmul"}
# What an op that gradsift defines is, by the first of these that its definition holds.
_DEFINED = {
    "triton": "a Triton kernel",
    "ORDERED": "an ordered effectful op",
    "has_side_effect": "a side-effecting op",
    r"mutates_args=\(\"": "a mutating custom op",
    "custom_op": "a custom op",
    "mark_dirty": "an autograd.Function with mark_dirty",
    r"autograd\.Function": "a custom autograd.Function",
    "_hook": "a module hook",
}


def summary_of(stage: str | None, needs_compiled_autograd: bool, symptom: Symptom) -> str:
    who = _WHO.get(stage or "", "torch.compile")
    if needs_compiled_autograd and stage != "compiled_autograd":
        who += " with compiled autograd"
    return f"{who} {_WHAT.get(symptom.detail) or _WHAT.get(symptom.kind, 'differs from eager')}"


def title(bug: Bug, program: Program) -> str:
    return f"{summary_of(bug.stage, bug.needs_compiled_autograd, bug.symptom)} for {_ingredients(bug, program)}"


def op_in_words(call: Call) -> str:
    """Read from the line that the call is in a repro."""
    op = OPS[call.op]
    if op.module:
        stem = call.op.removeprefix("nn_")
        return next((f"nn.{name}" for name in dir(torch.nn) if name.lower() == stem), stem.replace("_", " "))
    tree = ast.parse(spell(op.torch, call.args, call.options))
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    named = [each for each in called if isinstance(each, ast.Attribute) and each.attr != "apply"]
    # Others only bring an operand into the op's domain.
    namesakes = sorted((each for each in named if _is_namesake(each.attr, call.op)), key=lambda each: -len(each.attr))
    if not namesakes and op.torch_prelude and len(named) < len(called):
        definition = "\n".join(op.torch_prelude)
        return next((words for sign, words in _DEFINED.items() if re.search(sign, definition)), call.op)
    if not namesakes and len(named) > 1:
        return call.op.replace("_", " ")
    outermost = getattr(tree.body[-1], "value", None)
    if not namesakes and isinstance(outermost, ast.BinOp | ast.UnaryOp):
        return f"torch.{_OPERATORS.get(type(outermost.op), 'neg')}"
    if not (function := next(iter(namesakes or named), None)):
        return "indexing" if isinstance(outermost, ast.Subscript) else call.op
    text = ast.unparse(function)
    return text if re.fullmatch(r"(torch|F|collectives)(\.\w+)+", text) else f"Tensor.{function.attr}"


def _is_namesake(function: str, op: str) -> bool:
    return function.strip("_") in op or function.startswith((op, "register_"))


def _setting_in_words(name: str) -> str:
    construct = CONSTRUCTS[name]
    if len(construct.config) != 1:
        return name.replace("_", " ")
    ((path, value),) = construct.config.items()
    return f"{path.rpartition('.')[2]}={value}"


def _ingredients(bug: Bug, program: Program) -> str:
    traits = {trait for site in (bug.patterns[0] if bug.patterns else ()) for trait in site.split()}
    needed = [call for call in calls(program.steps) if f"op:{call.op}" in traits]
    ops = [call.op for call in needed]
    constructs = [each for each in held_by(program, trace(program)) if each.phrase]
    named = (*program.schedule.actions, *program.settings.flags)
    phrases = {
        **{each.phrase: True for each in constructs if isinstance(each, Region)},
        **{trait.removeprefix("calls:"): True for trait in sorted(traits) if trait.startswith("calls:")},
        **{op_in_words(call): True for call in needed[:2]},
        "an in-place write": "write" in traits and not any(OPS[op].kind == "write" for op in ops),
        "a buffer update": "tally" in traits and not any(OPS[op].kind == "tally" for op in ops),
        "a random draw": "random" in traits and not ops,
        "a returned view": "is:view" in traits,
        "dynamic shapes": "dynamic" in traits,
        "one of the autotuner's configs": "autotune_choice" in traits,
        "a hook": "hook" in traits and not any(OPS[op].kind == "hook" for op in ops),
        **{each.phrase: True for each in constructs},
        **{_setting_in_words(name): name in traits for name in named if not CONSTRUCTS[name].phrase},
        **{dtype: dtype != "float64" for dtype in sorted(dtypes(program))},
    }
    return (
        " with ".join(filter(None, _split([phrase for phrase, holds in phrases.items() if holds]))) or "a plain model"
    )


def _split(phrases: list[str]) -> tuple[str, str]:
    return "".join(phrases[:1]), " and ".join(phrases[1:])
