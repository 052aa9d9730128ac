"""A program's meaning in JAX, as source. It takes from PyTorch only shapes, and which values share memory.

Each name holds its tensor's current value. A write rebinds the autograd base that it goes through, and then every
alias. A hook belongs to the version of its tensor at the time it is set, and is written where that version begins.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace

from ...strategies.constructs.declared.opinfo import TableCall
from ...strategies.constructs.declared.regions.transforms import TRANSFORMS
from ...strategies.constructs.registry import actions, allows_gradients, backward_pass, having
from ...strategies.ir.facts import Facts
from ...strategies.ir.program import Program
from ...strategies.ir.steps import Block, Call, Step, calls, walk
from ...strategies.ir.text import function, numbering, tupled
from ...strategies.ops import OPS
from ...strategies.ops.definitions import sources
from ...strategies.ops.op import spell
from ...strategies.tracing.validate import trace
from .caller import Caller, Script, SpellDatum, cotangent_name, roots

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


@dataclass(frozen=True)
class JaxScript(Script):
    # The definitions that its lines need.
    preludes: list[str]


def abstention(program: Program) -> str | None:
    """Why JAX cannot say what the program means, if it cannot."""
    if backward_pass(program).jax is None:
        return f"it has no meaning for {backward_pass(program).name}"
    if untold := having("beyond_jax").intersection(program.schedule.actions):
        return f"it has no meaning for {min(untold)}"
    for step, inside in walk(program.steps):
        if isinstance(step, TableCall) and any(each.name in inside for each in TRANSFORMS):
            return "it has only the first derivative of a call from the tables, in reverse"
    for call in calls(program.steps):
        if OPS[call.op].jax is None:
            return f"it has no meaning for {call.op}"
        if (disputed := OPS[call.op].disputed) and disputed(trace(program).values[call.args[0]].shape, call.options):
            return f"the documentation leaves these options of {call.op} open"
    return None


def jax_script(program: Program, facts: Facts, datum: SpellDatum) -> JaxScript:
    inputs = [spec.name for spec in program.inputs if spec.role != "buffer"]
    hooked = frozenset(facts.identity(call.args[0]) for call in calls(program.steps) if _is_tensor_hook(call))
    writer = JaxWriter(program, facts, hooked)
    if hooked:
        # A hook is written earlier than it is set, so a first pass finds the version that each belongs to.
        writer.model(inputs)
        writer = JaxWriter(program, facts, hooked, writer.hooks_met)
    written = [name for name in inputs if facts.values[name].written]
    body = writer.model(inputs)
    caller = Caller(program, facts, _cotangents(program, facts, datum))
    results = [*caller.outputs, *written]
    call = [f"({', '.join(results)},), backward = jax.vjp(model, {', '.join(inputs)})"]
    backward = _backward(caller, inputs, results)
    # A step of training runs the model as the other actions have wrapped it.
    in_order = sorted(actions(program), key=lambda action: "trains" in action.properties)
    forward = [
        *(f"{name} = jax.new_ref({datum(name)})" for name in writer.buffers),
        *function("model", inputs, [*body, f"return {tupled([*program.outputs, *written])}"]),
        "",
        *(f"{name} = {datum(name)}" for name in inputs),
        *(line for action in in_order for line in action.jax_before(caller, call, backward)),
        *call,
    ]
    ops = [OPS[each.op] for each in calls(program.steps)]
    of_ops = [source for op in ops for source in (sources(op.meaning) if op.meaning else op.jax_prelude)]
    return JaxScript(forward, backward, list(dict.fromkeys([*of_ops, *writer.helpers])))


def _cotangents(program: Program, facts: Facts, datum: SpellDatum) -> dict[str, str]:
    form = "jnp.full({shape}, {datum})" if program.schedule.cotangents == "expanded" else "{datum}"
    shapes = roots(program, facts)
    return {root: form.format(shape=shape, datum=datum(cotangent_name(root))) for root, shape in shapes.items()}


def _backward(caller: Caller, inputs: list[str], results: list[str]) -> list[str]:
    passes = backward_pass(caller.program).jax
    assert passes is not None, "JAX abstains"
    cotangents = [
        ", ".join(given.get(x, f"jnp.zeros_like({x})") for x in results) for given in passes(caller.cotangents)
    ]
    grads = [f"{name}_grad" for name in inputs]
    hooks = [call for call in calls(caller.program.steps) if OPS[call.op].after_accumulation]
    initial = caller.initial_grad if backward_pass(caller.program).gradients == "accumulated" else None
    if len(cotangents) == 1 and not hooks and initial != "ones":
        return [f"{tupled(grads)} = backward(({cotangents[0]},))"]
    lines = [f"{x}_grad = jnp.{initial or 'zeros'}_like({x})" for x in inputs]
    for given in cotangents:
        lines.append(f"{tupled(grads)} = map(jnp.add, [{', '.join(grads)}], backward(({given},)))")
        for hook in hooks:
            grad = f"{caller.facts.identity(hook.args[0])}_grad"
            lines.append(f"{grad} = {_spelled(hook, grad)}")
    return lines


@dataclass(frozen=True)
class JaxWriter:
    """What a step is handed to write its meaning with."""

    program: Program
    facts: Facts
    # The tensors that get a hook at some time.
    hooked: frozenset[str] = frozenset()
    # By a tensor and its version, the hooks to write, and those that the lines so far have set.
    hooks: dict[tuple[str, int], list[Call]] = field(default_factory=dict)
    hooks_met: dict[tuple[str, int], list[Call]] = field(default_factory=dict)
    versions: Counter[str] = field(default_factory=Counter)
    # The calls, in this function and in order, whose result shares memory with their operand.
    views: dict[str, Call] = field(default_factory=dict)
    no_grad: bool = False
    # The definitions that the lines so far need.
    helpers: list[str] = field(default_factory=list)
    numbered: Callable[[str], str] = field(default_factory=numbering)

    @property
    def buffers(self) -> list[str]:
        return [spec.name for spec in self.program.inputs if spec.role == "buffer"]

    def model(self, inputs: list[str]) -> list[str]:
        return [*self.hooks_on(inputs), *self.lines(self.program.steps)]

    def lines(self, steps: Iterable[Step]) -> list[str]:
        return [line for step in steps for line in step.jax(self)]

    def in_function(self, steps: Iterable[Step]) -> list[str]:
        """For a body that is a function of its own, and so writes to no view from outside."""
        return replace(self, views={}, no_grad=False).lines(steps)

    def block(self, block: Block) -> list[str]:
        return replace(self, no_grad=self.no_grad or not allows_gradients(block.kind)).lines(block.steps)

    def call(self, call: Call) -> list[str]:
        op, text = OPS[call.op], _spelled(call)
        if op.kind == "write":
            return self._write(call.args[0], self._revalued(call.args[0], text) if self.no_grad else text)
        if _is_tensor_hook(call):
            name = self.facts.identity(call.args[0])
            self.hooks_met.setdefault((name, self.versions[name]), []).append(call)
        if call.out is None:
            return [text] if op.kind in ("log", "tally") else []
        if self.no_grad and call.out not in self.facts.same_object:
            text = f"jax.lax.stop_gradient({text})"
        if self.facts.values[call.out].parent:
            self.views[call.out] = call
        lines = [f"{call.out} = {text}", *self.hooks_on([call.out])]
        if op.consumes and not op.stops_gradient and self.hooked:
            # It counts as a write, after which every other view of the memory has a new history.
            lines += self._renewed(self._path(call.out)[0].args[0], call.out)
        return lines

    def hooks_on(self, names: Collection[str]) -> list[str]:
        """Each begins a version. A hook sees every use of that, however late it is set. The first runs first."""
        self.versions.update(names)
        lines = []
        for name in (name for name in names if name in self.hooked):
            value = self.facts.values[name]
            if value.is_view and value.written and not value.parent and name not in self.views:
                lines.append(f"{name}_base = {name}")
                self.views[name] = Call("alias", (f"{name}_base",), name)
            for hook in reversed(self.hooks.get((name, self.versions[name]), [])):
                self.helpers.append(_HOOKED)
                lines.append(f"{name} = hooked({name}, lambda g: {_spelled(hook, 'g')})")
            others = [other for other in self.versions if other != name and self.facts.identity(other) == name]
            lines += [f"{other} = {name}" for other in others]
        return lines

    def _revalued(self, name: str, value: str) -> str:
        self.helpers.append(_REVALUE)
        return f"revalue({name}, {value})"

    def _path(self, name: str) -> list[Call]:
        """The views that lead from the owner of the memory to `name`."""
        return [*self._path(self.views[name].args[0]), self.views[name]] if name in self.views else []

    def _written(self, start: str, chain: list[Call], value: str) -> str:
        if not chain:
            return value
        self.helpers.append(_WRITE)
        return f"write({start}, lambda v: {_viewed('v', chain)}, {value})"

    def _starts_base(self, view: Call) -> bool:
        """`detach` starts a new autograd base on the same memory, and a base that changes shape stays one."""
        op = OPS[view.op]
        return op.stops_gradient or (op.consumes and not self.facts.values[view.out or ""].is_view)

    def _write(self, target: str, value: str) -> list[str]:
        chain = self._path(target)
        owner = chain[0].args[0] if chain else target
        cut = max((i + 1 for i, link in enumerate(chain) if self._starts_base(link)), default=0)
        base = chain[cut].args[0] if cut < len(chain) else target
        # The gradient of a write goes straight to the base, past the hooks of the views between.
        passed_by = any(link.out in self.hooked for link in chain[cut:])
        lines = [f"{target} = {_viewed(base, chain[cut:])}"] if passed_by else []
        lines.append(f"{base} = {self._written(base, chain[cut:], value)}")
        if not self.no_grad:
            lines += self.hooks_on([base])
        if cut:
            lines.append(f"{owner} = {self._revalued(owner, self._written(owner, chain[:cut], base))}")
        return [*lines, *self._renewed(owner, base)]

    def _renewed(self, owner: str, written: str) -> list[str]:
        """After a write, each view's history leads straight to its base, so its hooks come after all are rebound."""
        lines, views = [], []
        for name, view in self.views.items():
            if name == written or self._path(name)[0].args[0] != owner:
                continue
            if self._starts_base(view):
                lines.append(f"{name} = {self._revalued(name, _viewed(view.args[0], [view]))}")
            else:
                lines.append(f"{name} = {_spelled(view)}")
                views.append(name)
        return [*lines, *self.hooks_on(views)]


def _is_tensor_hook(call: Call) -> bool:
    return OPS[call.op].kind == "hook" and not OPS[call.op].after_accumulation


def _viewed(start: str, chain: list[Call]) -> str:
    for link in chain:
        start = start if OPS[link.op].stops_gradient else _spelled(link, start)
    return start


def _spelled(call: Call, operand: str | None = None) -> str:
    return spell(OPS[call.op].jax or "", call.args if operand is None else [operand], call.options)
