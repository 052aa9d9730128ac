"""What the caller does with a model, as PyTorch source: makes its inputs, calls it, and runs the backward pass."""

from msgspec.structs import replace

from ...strategies.constructs.construct import EarlierCall, Subclass
from ...strategies.constructs.declared.inputs import laid_out
from ...strategies.constructs.registry import actions, backward_pass, earlier_call
from ...strategies.ir.facts import Facts
from ...strategies.ir.program import Input, Program, caller_steps
from ...strategies.tracing.validate import trace
from .caller import (
    EARLIER,
    Caller,
    Script,
    SpellDatum,
    callers_name,
    cotangent_name,
    earlier_results,
    leaf_name,
    roots,
)
from .modules import building
from .torch_model import call_lines, encoded, preludes

# A parameter of the function around a script.
AS_IN_EAGER = "compiler=lambda function: function"


def parameters(program: Program) -> list[str]:
    """Of a function around the script. Only the compiled run overwrites: eager gives the gradient to expect."""
    compiles = program.schedule.optimizer is not None
    return ["model", *["overwrite=False"] * bool(program.schedule.overwritten), *[AS_IN_EAGER] * compiles]


def emptying_logs(program: Program) -> list[str]:
    return [f"{name}.clear()" for name in ("log", "watched") if f"{name} = []" in preludes(program)]


def torch_script(program: Program, facts: Facts, datum: SpellDatum) -> Script:
    caller, lines = Caller(program, facts, _cotangents(program, facts, datum)), _earlier_call(program, datum)
    lines += [line for spec in program.inputs for line in _make_leaf(caller, spec, datum)]
    lines += building(program, facts)
    call, backward = _call(caller), _backward(caller)
    lines += [line for action in actions(program) for line in action.before(caller, call, backward)]
    after = [line for each in caller.constructs if each.after_backward for line in each.after_backward(caller)]
    return Script([*lines, *call], [*backward, *after])


def _earlier_call(program: Program, datum: SpellDatum) -> list[str]:
    if not (earlier := earlier_call(program)):
        return []
    (action,) = actions(program, EarlierCall)
    script = torch_script(earlier, trace(earlier), lambda name: datum(EARLIER + name))
    lines = script.until("backward" if action.has_backward else "forward")
    if kept := ", ".join(text for _, text in earlier_results(program)):
        lines = [*lines, f"earlier = [t if t is None else t.detach().clone() for t in [{kept}]]"]
    return ["# An earlier call.", *action.around_earlier(lines), *emptying_logs(program), ""]


def _arranged(program: Program, layout: str, tensor: str) -> str:
    """A new tensor in a layout, which is a format string, and in the program's subclass."""
    for subclass in actions(program, Subclass):
        if subclass.wraps_layout:
            return f"{subclass.name}({layout.format(tensor)})"
        tensor = f"{subclass.name}({tensor})"
    return layout.format(tensor)


def _make_leaf(caller: Caller, spec: Input, datum: SpellDatum) -> list[str]:
    if spec.role == "scalar":
        return [f"{spec.name} = {datum(spec.name)}.item()"]
    dense, view = laid_out(spec)
    tensor, leaf = _arranged(caller.program, dense, datum(spec.name)), leaf_name(spec)
    if view and spec.role != "activation":
        tensor = view.format(tensor) + ".detach()"
    if not spec.requires_grad or backward_pass(caller.program).gradients == "results":
        return [f"{leaf} = {tensor}"]
    tensor = f"torch.nn.Parameter({tensor})" if spec.role == "parameter" else f"{tensor}.requires_grad_()"
    return [f"{leaf} = {tensor}", *caller.setting_grad(leaf)]


def _steps(program: Program, kind: str) -> list[str]:
    steps = caller_steps(program, kind)
    renamed = [replace(call, args=tuple(callers_name(program, arg) for arg in call.args)) for call in steps]
    return [line for call in renamed for line in call_lines(call)]


def _call(caller: Caller) -> list[str]:
    program, backward = caller.program, backward_pass(caller.program)
    activations = [spec for spec in program.inputs if spec.role == "activation"]
    lines = [f"{x.name} = {(laid_out(x)[1] or '{}.clone()').format(leaf_name(x))}" for x in activations]
    lines += _steps(program, "before")
    args, results = caller.arguments, caller.outputs
    if backward.in_model:
        args += caller.cotangents.values()
    if backward.gradients == "results":
        results += [text for text, _ in caller.gradients.values()]
    form = next((action.call for action in actions(program) if action.call), "model({})")
    args, decoding = encoded(program, args, results)
    call = [f"{', '.join(results)} = {form.format(', '.join(args))}", *decoding]
    for construct in caller.constructs:
        lines += construct.before_call(caller)
        call = construct.around_call(caller, call)
    return [*lines, *call, *_steps(program, "after")]


def _cotangents(program: Program, facts: Facts, datum: SpellDatum) -> dict[str, str]:
    cotangents = {}
    for root, shape in roots(program, facts).items():
        layout = "{}"
        if program.schedule.cotangents == "expanded" and shape:
            layout += f".expand({', '.join(map(str, shape))})"
        elif program.schedule.cotangents == "transposed" and len(shape) > 1:
            layout += ".mT.contiguous().mT"
        cotangents[root] = _arranged(program, layout, datum(cotangent_name(root)))
    return cotangents


def _backward(caller: Caller) -> list[str]:
    program, lines = caller.program, []
    if backward_pass(program).in_model:
        return []
    if len(caller.cotangents) > 1 or program.schedule.actions:
        lines = [f"{root}_cotangent = {text}" for root, text in caller.cotangents.items()]
        caller = caller.with_named_cotangents()
    if program.schedule.overwritten:
        lines += ["if overwrite:", f"    {program.schedule.overwritten}.detach().add_(3)"]
    passes = backward_pass(program).torch(caller)
    for action in actions(program):
        passes = action.around_backward(passes) if action.around_backward else passes
    return [*lines, *passes]
