"""A program's meaning in JAX, as source. It takes from PyTorch only shapes, and which values share memory.

Each name holds its tensor's current value. A write rebinds the autograd base that it goes through, and then every
alias. A checkpoint is only its steps, so a checkpoint that changes a result is noticed.
"""

import itertools
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from ...strategies.ir.facts import Facts
from ...strategies.ir.program import (
    Block,
    Call,
    Checkpoint,
    Function,
    Program,
    Step,
    arguments,
    calls,
    saved_for_backward,
)
from ...strategies.ir.text import function, tupled
from ...strategies.ops import OPS
from ...strategies.ops.definitions import sources
from ...strategies.ops.op import spell
from ...strategies.tracing.validate import trace
from .caller import LEARNING_RATE, Script, SpellDatum, cotangent_name, output_names, roots

IMPORTS = ["import jax", "import jax.numpy as jnp", "import numpy as np"]

_WRITE = """\
def write(base, view, value):
    cells = view(jnp.arange(base.size).reshape(base.shape))
    return base.ravel().at[cells].set(value).reshape(base.shape)"""

_REVALUE = """\
def revalue(old, new):
    # Shared memory changes the value and leaves the autograd history.
    return jax.lax.stop_gradient(new) + (old - jax.lax.stop_gradient(old))"""


_HOOKED = """\
def hooked(x, hook):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, g: (hook(g),))
    return identity(x)"""
_HELPERS = {" write(": _WRITE, " revalue(": _REVALUE, " hooked(": _HOOKED}


def abstention(program: Program) -> str | None:
    """Why JAX cannot say what the program means, if it cannot."""
    if "create_graph" in program.schedule.actions:
        return "it has no meaning for create_graph"
    for call in calls(program.steps):
        if OPS[call.op].jax is None:
            return f"it has no meaning for {call.op}"
        if (disputed := OPS[call.op].disputed) and disputed(trace(program).values[call.args[0]].shape, call.options):
            return f"the documentation leaves these options of {call.op} open"
    return None


def preludes(program: Program, script: Script) -> list[str]:
    text, ops = "\n".join(script.forward), [OPS[call.op] for call in calls(program.steps)]
    needed = [source for op in ops for source in (sources(op.meaning) if op.meaning else op.jax_prelude)]
    return [*dict.fromkeys(needed), *(source for use, source in _HELPERS.items() if use in text)]


def jax_script(program: Program, facts: Facts, datum: SpellDatum) -> Script:
    buffers = [spec.name for spec in program.inputs if spec.role == "buffer"]
    inputs = [spec.name for spec in program.inputs if spec.role != "buffer"]
    written = [name for name in inputs if facts.values[name].written]
    writer = _Writer(program, facts)
    body = [*writer.hooks_on(inputs), *writer.lines(program.steps, {})]
    results = [*output_names(program), *written]
    call = f"({', '.join(results)},), backward = jax.vjp(model, {', '.join(inputs)})"
    forward = [
        *(f"{name} = jax.new_ref({datum(name)})" for name in buffers),
        *function("model", inputs, [*body, f"return {tupled([*program.outputs, *written])}"]),
        "",
        *(f"{name} = {datum(name)}" for name in inputs),
        call,
    ]
    backward = _backward(program, facts, datum, inputs, results)
    if "optimizer_step" in program.schedule.actions:
        trained = [spec.name for spec in program.inputs if spec.requires_grad]
        forward += [*backward, *(f"{x} = {x} - {LEARNING_RATE} * {x}_grad" for x in trained), call]
    return Script(forward, backward)


def _backward(program: Program, facts: Facts, datum: SpellDatum, inputs: list[str], results: list[str]) -> list[str]:
    actions, cotangents = program.schedule.actions, {}
    for root, shape in roots(program, facts).items():
        text = datum(cotangent_name(root))
        cotangents[root] = f"jnp.full({shape}, {text})" if program.schedule.cotangents == "expanded" else text
    passes = [{root: text} for root, text in cotangents.items()] if "per_output" in actions else [cotangents]
    passes *= 2 if "retain_graph" in actions else 1
    pulled = [f"backward(({', '.join(given.get(x, f'jnp.zeros_like({x})') for x in results)},))" for given in passes]
    grads = [f"{name}_grad" for name in inputs]
    hooks = [call for call in calls(program.steps) if OPS[call.op].after_accumulation]
    if len(pulled) == 1 and not hooks and "existing_grad" not in actions:
        return [f"{tupled(grads)} = {pulled[0]}"]
    lines = [f"{x}_grad = jnp.{'ones' if 'existing_grad' in actions else 'zeros'}_like({x})" for x in inputs]
    for pull in pulled:
        lines.append(f"{tupled(grads)} = map(jnp.add, [{', '.join(grads)}], {pull})")
        lines += [f"{hook.args[0]}_grad = {_spelled(hook, f'{hook.args[0]}_grad')}" for hook in hooks]
    return lines


class _Writer:
    """`views` holds the calls, in this scope and in order, whose result shares memory with their operand."""

    def __init__(self, program: Program, facts: Facts) -> None:
        self._facts = facts
        self._buffers = {spec.name for spec in program.inputs if spec.role == "buffer"}
        self._hooks = [c for c in calls(program.steps) if OPS[c.op].kind == "hook" and not OPS[c.op].after_accumulation]
        self._functions = itertools.count(1)

    def hooks_on(self, names: Collection[str | None]) -> list[str]:
        """A hook sees every use of its tensor, however late it is set. The first one set runs first."""
        hooks = [hook for hook in reversed(self._hooks) if hook.args[0] in names]
        return [f"{hook.args[0]} = hooked({hook.args[0]}, lambda g: {_spelled(hook, 'g')})" for hook in hooks]

    def lines(self, steps: Iterable[Step], views: dict[str, Call], no_grad: bool = False) -> list[str]:
        lines: list[str] = []
        for step in steps:
            match step:
                case Checkpoint():
                    lines += self.lines(step.steps, views, no_grad)
                case Block():
                    lines += self.lines(step.steps, views, no_grad or step.kind == "no_grad")
                case Function() if step.outs[0] in self._facts.differentiated:
                    lines += [*self._custom_vjp(step), *self.hooks_on(step.outs)]
                case Function():
                    lines += self.lines(step.forward, {})
                    pairs = zip(step.outs, step.results, strict=True)
                    lines += [f"{out} = jax.lax.stop_gradient({result})" for out, result in pairs]
                    lines += self.hooks_on(step.outs)
                case Call() if OPS[step.op].kind == "write":
                    value = f"revalue({step.args[0]}, {_spelled(step)})" if no_grad else _spelled(step)
                    lines += _write(step.args[0], value, views)
                case Call() if step.out:
                    cut = no_grad and step.out not in self._facts.same_object
                    value = f"jax.lax.stop_gradient({_spelled(step)})" if cut else _spelled(step)
                    lines += [f"{step.out} = {value}", *self.hooks_on([step.out])]
                    if self._facts.values[step.out].parent:
                        views[step.out] = step
                case Call() if OPS[step.op].kind in ("log", "tally"):
                    lines.append(_spelled(step))
        return lines

    def _custom_vjp(self, step: Function) -> list[str]:
        name = f"custom{next(self._functions)}"
        args = [arg for arg in arguments(step) if arg not in self._buffers]
        saved = "[" + ", ".join(x for x in saved_for_backward(step) if x not in self._buffers) + "]"
        given = dict(step.gradients)
        gradients = [given.get(arg, f"jnp.zeros({self._facts.values[arg].shape})") for arg in args]
        forward = [*self.lines(step.forward, {}), f"return [{', '.join(step.results)}], {saved}"]
        if step.outs[0] in self._facts.skipped:
            # The Functions before it still run, on zeros.
            step, gradients = replace(step, backward=()), [f"jnp.zeros({self._facts.values[x].shape})" for x in args]
        backward = [f"{saved}, [{', '.join(step.grads)}] = saved, grads", *self.lines(step.backward, {})]
        return [
            *function(f"{name}_forward", args, forward),
            *function(f"{name}_backward", ["saved", "grads"], [*backward, f"return {tupled(gradients)}"]),
            f"{name} = jax.custom_vjp(lambda *args: {name}_forward(*args)[0])",
            f"{name}.defvjp({name}_forward, {name}_backward)",
            f"{tupled(step.outs)} = {name}({', '.join(args)})",
            *(f"{out} = {same}" for out in step.outs if (same := self._facts.same_object.get(out))),
            *(f"{out} = jax.lax.stop_gradient({out})" for out in step.outs[-1:] if "non_differentiable" in step.styles),
        ]


def _spelled(call: Call, operand: str | None = None) -> str:
    return spell(OPS[call.op].jax or "", call.args if operand is None else [operand], call.options)


def _write(target: str, value: str, views: dict[str, Call]) -> list[str]:
    def path(name: str) -> list[Call]:
        """The views that lead from the owner of the memory to `name`."""
        return [*path(views[name].args[0]), views[name]] if name in views else []

    def written(start: str, chain: list[Call], value: str) -> str:
        view = "v"
        for link in chain:
            view = view if OPS[link.op].stops_gradient else _spelled(link, view)
        return f"write({start}, lambda v: {view}, {value})" if chain else value

    chain = path(target)
    owner = chain[0].args[0] if chain else target
    # `detach` starts a new autograd base on the same memory.
    cut = max((i + 1 for i, link in enumerate(chain) if OPS[link.op].stops_gradient), default=0)
    base = chain[cut].args[0] if cut < len(chain) else target
    lines = [f"{base} = {written(base, chain[cut:], value)}"]
    if cut:
        lines.append(f"{owner} = revalue({owner}, {written(owner, chain[:cut], base)})")
    for name, view in views.items():
        if name != base and path(name)[0].args[0] == owner:
            detached = OPS[view.op].stops_gradient
            lines.append(f"{name} = revalue({name}, {view.args[0]})" if detached else f"{name} = {_spelled(view)}")
    return lines
