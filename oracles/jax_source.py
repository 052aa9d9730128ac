"""A program's meaning in JAX, as source. It takes from PyTorch only shapes, and which values share memory.

Each name holds its tensor's current value. A write rebinds the autograd base that it goes through, and then every
alias. A checkpoint is only its steps, so a checkpoint that changes a result is noticed.
"""

import itertools
from collections.abc import Iterable

from ..strategies.facts import Facts
from ..strategies.ops import OPS
from ..strategies.ops.op import spell
from ..strategies.program import Call, Checkpoint, Function, Program, Step, arguments, calls, saved_for_backward
from .caller import Script, SpellDatum, cotangent_name, output_names, roots
from .text import function, tupled

IMPORTS = ["import jax", "import jax.numpy as jnp"]

_WRITE = """\
def write(base, view, value):
    cells = view(jnp.arange(base.size).reshape(base.shape))
    return base.ravel().at[cells].set(value).reshape(base.shape)"""

_REVALUE = """\
def revalue(old, new):
    # Shared memory changes the value and leaves the autograd history.
    return jax.lax.stop_gradient(new) + (old - jax.lax.stop_gradient(old))"""


def preludes(program: Program, script: Script) -> list[str]:
    text = "\n".join(script.forward)
    helpers = [source for use, source in {" write(": _WRITE, " revalue(": _REVALUE}.items() if use in text]
    return [*dict.fromkeys(source for call in calls(program.steps) for source in OPS[call.op].jax_prelude), *helpers]


def jax_script(program: Program, facts: Facts, datum: SpellDatum) -> Script:
    buffers = [spec.name for spec in program.inputs if spec.role == "buffer"]
    inputs = [spec.name for spec in program.inputs if spec.role != "buffer"]
    written = [name for name in inputs if facts.values[name].written]
    body = _Writer(facts, set(buffers)).lines(program.steps, {})
    results = [*output_names(program), *written]
    forward = [
        *(f"{name} = jax.new_ref({datum(name)})" for name in buffers),
        *function("model", inputs, [*body, f"return {tupled([*program.outputs, *written])}"]),
        "",
        *(f"{name} = {datum(name)}" for name in inputs),
        f"({', '.join(results)},), backward = jax.vjp(model, {', '.join(inputs)})",
    ]
    cotangents = dict.fromkeys(results, "")
    for root, shape in roots(program, facts).items():
        expanded = program.schedule.cotangents == "expanded"
        cotangents[root] = (
            f"jnp.full({shape}, {datum(cotangent_name(root))})" if expanded else datum(cotangent_name(root))
        )
    given = ", ".join(text or f"jnp.zeros_like({name})" for name, text in cotangents.items())
    return Script(forward, [f"{tupled([f'{name}_grad' for name in inputs])} = backward(({given},))"])


class _Writer:
    """`views` holds the calls, in this scope and in order, whose result shares memory with their operand."""

    def __init__(self, facts: Facts, buffers: set[str]) -> None:
        self._facts = facts
        self._buffers = buffers
        self._functions = itertools.count(1)

    def lines(self, steps: Iterable[Step], views: dict[str, Call]) -> list[str]:
        lines: list[str] = []
        for step in steps:
            match step:
                case Checkpoint():
                    lines += self.lines(step.steps, views)
                case Function() if step.outs[0] in self._facts.differentiated:
                    lines += self._custom_vjp(step)
                case Function():
                    lines += self.lines(step.forward, {})
                    pairs = zip(step.outs, step.results, strict=True)
                    lines += [f"{out} = jax.lax.stop_gradient({result})" for out, result in pairs]
                case Call() if OPS[step.op].kind == "write":
                    lines += _write(step, views)
                case Call():
                    lines.append(f"{step.out} = {_spelled(step)}" if step.out else _spelled(step))
                    if step.out and self._facts.values[step.out].parent:
                        views[step.out] = step
        return lines

    def _custom_vjp(self, step: Function) -> list[str]:
        name = f"custom{next(self._functions)}"
        args = [arg for arg in arguments(step) if arg not in self._buffers]
        saved = "[" + ", ".join(x for x in saved_for_backward(step) if x not in self._buffers) + "]"
        given = dict(step.gradients)
        gradients = [given.get(arg, f"jnp.zeros({self._facts.values[arg].shape})") for arg in args]
        forward = [*self.lines(step.forward, {}), f"return [{', '.join(step.results)}], {saved}"]
        backward = [f"{saved}, [{', '.join(step.grads)}] = saved, grads", *self.lines(step.backward, {})]
        return [
            *function(f"{name}_forward", args, forward),
            *function(f"{name}_backward", ["saved", "grads"], [*backward, f"return {tupled(gradients)}"]),
            f"{name} = jax.custom_vjp(lambda *args: {name}_forward(*args)[0])",
            f"{name}.defvjp({name}_forward, {name}_backward)",
            f"{tupled(step.outs)} = {name}({', '.join(args)})",
            *(f"{out} = {same}" for out in step.outs if (same := self._facts.same_object.get(out))),
        ]


def _spelled(call: Call, operand: str | None = None) -> str:
    return spell(OPS[call.op].jax, call.args if operand is None else [operand], call.options)


def _write(call: Call, views: dict[str, Call]) -> list[str]:
    def path(name: str) -> list[Call]:
        """The views that lead from the owner of the memory to `name`."""
        return [*path(views[name].args[0]), views[name]] if name in views else []

    def written(start: str, chain: list[Call], value: str) -> str:
        view = "v"
        for link in chain:
            view = view if OPS[link.op].stops_gradient else _spelled(link, view)
        return f"write({start}, lambda v: {view}, {value})" if chain else value

    target = call.args[0]
    chain = path(target)
    owner = chain[0].args[0] if chain else target
    # `detach` starts a new autograd base on the same memory.
    cut = max((i + 1 for i, link in enumerate(chain) if OPS[link.op].stops_gradient), default=0)
    base = chain[cut].args[0] if cut < len(chain) else target
    lines = [f"{base} = {written(base, chain[cut:], _spelled(call))}"]
    if cut:
        lines.append(f"{owner} = revalue({owner}, {written(owner, chain[:cut], base)})")
    for name, view in views.items():
        if name != base and path(name)[0].args[0] == owner:
            detached = OPS[view.op].stops_gradient
            lines.append(f"{name} = revalue({name}, {view.args[0]})" if detached else f"{name} = {_spelled(view)}")
    return lines
