"""What the caller does with a model, as PyTorch source: makes its inputs, calls it, and runs the backward pass."""

from msgspec.structs import replace

from ...strategies.constructs.earlier_calls import earlier_call
from ...strategies.constructs.features import CACHED, features_of_steps
from ...strategies.constructs.subclasses import SUBCLASSES, subclass_of
from ...strategies.ir.data import laid_out
from ...strategies.ir.facts import Facts
from ...strategies.ir.program import BlockKind, Input, Program, caller_steps, callers_values
from ...strategies.ir.text import function, indented
from ...strategies.ops.stateful.custom import WAVE_EDITS
from ...strategies.tracing.validate import trace
from .caller import (
    EARLIER,
    LEARNING_RATE,
    Script,
    SpellDatum,
    callers_name,
    cotangent_name,
    gradients,
    leaf_name,
    output_names,
    roots,
)
from .modules import building, passed
from .torch_model import call_lines, loss, preludes

_KEEP_SAVED = [
    "saved = []",
    "pack = lambda t: saved.append(t.detach()) or len(saved) - 1",
    "with torch.autograd.graph.saved_tensors_hooks(pack, lambda at: saved[at]):",
]


def parameters(program: Program) -> list[str]:
    """Of a function around the script. Only the compiled run overwrites: eager gives the gradient to expect."""
    return ["model", "overwrite=False"] if program.schedule.overwritten else ["model"]


def emptying_logs(program: Program) -> list[str]:
    return [f"{name}.clear()" for name in ("log", "watched") if f"{name} = []" in preludes(program)]


def torch_script(program: Program, facts: Facts, datum: SpellDatum) -> Script:
    actions, lines = program.schedule.actions, []
    if earlier := earlier_call(program):
        first = torch_script(earlier, trace(earlier), lambda name: datum(EARLIER + name))
        lines = first.until("backward")
        if "new_formula" in actions:
            lines = [WAVE_EDITS[0], "try:", *indented(lines), "finally:", *indented(WAVE_EDITS[1:])]
        lines = ["# An earlier call.", *lines]
        lines += emptying_logs(program)
        lines += [*["torch._dynamo.reset_code_caches()"] * any(action in CACHED for action in actions), ""]
    lines += [line for spec in program.inputs for line in _make_leaf(program, spec, datum)]
    lines += building(program, facts)
    cotangents = _cotangents(program, facts, datum)
    call, backward = _call(program, facts, cotangents), _backward(program, facts, cotangents)
    if "optimizer_step" in actions:
        optimizer = f"optimizer = torch.optim.SGD([{', '.join(gradients(program, facts))}], lr={LEARNING_RATE})"
        lines += [optimizer, *call, *backward, "optimizer.step()", "optimizer.zero_grad()"]
    return Script([*lines, *call], backward)


def _arranged(program: Program, layout: str, tensor: str) -> str:
    """A new tensor in a layout, which is a format string, and in the program's subclass."""
    if (subclass := subclass_of(program)) is None:
        return layout.format(tensor)
    if SUBCLASSES[subclass].wraps_layout:
        return f"{subclass}({layout.format(tensor)})"
    return layout.format(f"{subclass}({tensor})")


def _make_leaf(program: Program, spec: Input, datum: SpellDatum) -> list[str]:
    if spec.role == "scalar":
        return [f"{spec.name} = {datum(spec.name)}.item()"]
    dense, view = laid_out(spec)
    tensor, leaf = _arranged(program, dense, datum(spec.name)), leaf_name(spec)
    if view and spec.role != "activation":
        tensor = view.format(tensor) + ".detach()"
    if not spec.requires_grad or program.schedule.is_functional:
        return [f"{leaf} = {tensor}"]
    lines = [
        f"{leaf} = torch.nn.Parameter({tensor})" if spec.role == "parameter" else f"{leaf} = {tensor}.requires_grad_()"
    ]
    actions = program.schedule.actions
    if "existing_grad" in actions:
        return [*lines, f"{leaf}.grad = {leaf}.new_ones({leaf}.shape)"]
    # A first pass may leave as `.grad` a view of the cotangent, which a second would then add to.
    return lines + [f"{leaf}.grad = torch.zeros_like({leaf})"] * ("per_output" in actions or "retain_graph" in actions)


def _steps(program: Program, kind: BlockKind) -> list[str]:
    steps = caller_steps(program, kind)
    renamed = [replace(call, args=tuple(callers_name(program, arg) for arg in call.args)) for call in steps]
    return [line for call in renamed for line in call_lines(call)]


def _call(program: Program, facts: Facts, cotangents: dict[str, str]) -> list[str]:
    schedule, flags = program.schedule, program.settings.flags
    activations = [spec for spec in program.inputs if spec.role == "activation"]
    lines = [f"{x.name} = {(laid_out(x)[1] or '{}.clone()').format(leaf_name(x))}" for x in activations]
    lines += _steps(program, "before")
    args, results = passed(program), output_names(program)
    if "marked_dynamic" in flags:
        lines += [
            f"torch._dynamo.maybe_mark_dynamic({x}, 0)" for x in args if x in facts.values and facts.values[x].shape
        ]
    if "random" in features_of_steps(program.steps):
        lines.append("torch.manual_seed(0)")
    if schedule.is_functional:
        results += [text for text, _ in gradients(program, facts).values()]
    listed = ", ".join([*args, *cotangents.values()] if schedule.backward_is_in_model else args)
    checkpointed = "outer_checkpoint" in schedule.actions
    call = [
        f"{', '.join(results)} = "
        + (f"checkpoint(model, {listed}, use_reentrant=False)" if checkpointed else f"model({listed})")
    ]
    if "outer_saved_hooks" in schedule.actions:
        call = [*_KEEP_SAVED, *indented(call)]
    if "autocast" in flags:
        tensor = next(name for name in callers_values(program) if facts.values[name].requires_grad)
        # Eager's selective checkpoint refuses to recompute a cast that the forward took from the cache.
        cache = ", cache_enabled=False" * ("selective" in features_of_steps(program.steps))
        call = [f"with torch.autocast({tensor}.device.type, torch.bfloat16{cache}):", *indented(call)]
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


def _backward(program: Program, facts: Facts, cotangents: dict[str, str]) -> list[str]:
    schedule, lines = program.schedule, []
    if schedule.backward_is_in_model:
        return []
    if len(cotangents) > 1 or schedule.actions:
        lines = [f"{root}_cotangent = {text}" for root, text in cotangents.items()]
        cotangents = {root: f"{root}_cotangent" for root in cotangents}
    if schedule.overwritten:
        lines += ["if overwrite:", f"    {schedule.overwritten}.detach().add_(3)"]
    passes = _passes(program, facts, cotangents)
    if "thread" not in schedule.actions:
        return [*lines, *passes]
    # PyTorch keeps some settings in context variables, which a new thread would not inherit.
    elsewhere = "ThreadPoolExecutor().submit(contextvars.copy_context().run, backward).result()"
    return [*lines, *function("backward", [], passes), "", elsewhere]


def _passes(program: Program, facts: Facts, cotangents: dict[str, str]) -> list[str]:
    actions, asked = program.schedule.actions, gradients(program, facts)
    tensors, given = f"[{', '.join(cotangents)}]", f"[{', '.join(cotangents.values())}]"
    grad = f"torch.autograd.grad({tensors}, [{', '.join(asked)}], {given}, allow_unused=True"

    def together(more: str = "") -> str:
        if len(cotangents) == 1:
            return f"{tensors[1:-1]}.backward({given[1:-1]}{more})"
        return f"torch.autograd.backward({tensors}, {given}{more})"

    if "loss" in actions:
        return [f"({loss(cotangents)}).backward()"]
    if "autograd_grad" in actions:
        return [f"[{', '.join(text for text, _ in asked.values())}] = {grad})"]
    if "per_output" in actions:
        return [f"{root}.backward({cotangent}, retain_graph=True)" for root, cotangent in cotangents.items()]
    if "retain_graph" in actions:
        return [together(", retain_graph=True"), together()]
    if "create_graph" in actions:
        penalty = "sum(g.square().sum() for g in grads if g is not None)"
        return [f"grads = {grad}, create_graph=True)", f"({loss(cotangents)} + {penalty}).backward()"]
    return [together()]
