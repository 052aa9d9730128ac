"""Everything that is looked at after a phase. To observe something new, add it here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...strategies.constructs.construct import Subclass
from ...strategies.constructs.registry import actions, backward_pass, features, having
from ...strategies.ir.facts import Facts
from ...strategies.ir.program import Program, callers_values, model_arguments
from ...strategies.ir.steps import Call, Inside, calls, walk
from ...strategies.ops import OPS
from ..render.caller import PHASES, Caller, Phase, callers_name, earlier_results, gradients, leaf_name, output_names
from .verdict import Kind

HOOK_ORDER = "the order of hooks on different tensors"
OUTPUT_STRIDES = "the strides of an output"


@dataclass(frozen=True)
class Observation:
    name: str
    kind: Kind
    phase: Phase
    # Expressions over the caller's variables. None where JAX has no such notion.
    torch: str
    jax: str | None
    # What it holds, if that is a flag or integers, which must be as in eager.
    quality: str = ""
    # The open question that a difference here is a case of.
    unsettled: str = ""
    # The caller computes it from the gradients, as an optimizer does.
    follows_gradients: bool = False
    # It lists what the backwards of separate calls saw, and nothing says which of those runs first.
    of_separate_calls: bool = False


def observations(program: Program, facts: Facts) -> list[Observation]:
    """Causes come before their consequences: the first one that differs names the mismatch."""
    found = [*_outputs(program), *_gradients(program, facts), *_state(program, facts), *_effects(program)]
    found += _of_the_earlier_call(program)
    if subclasses := actions(program, Subclass):
        found = [part for observation in found for part in _unwrapped(observation, subclasses[0])]
    elif all(spec.size for spec in program.inputs):
        # An empty tensor has no address, and any strides.
        found += [*_saved(program, facts), *_layouts(program, facts), *_aliasing(program)]
    if backward_pass(program).in_model:
        # Nobody sees the moment between the two passes, or the outputs as autograd has them.
        found = [o for o in found if o.kind == "output" or (o.phase == "backward" and o.kind != "alias")]
    if program.schedule.overwritten:
        found = [o for o in found if (o.kind, o.phase) != ("state", "backward")]
    found += [*_of_constructs(Caller(program, facts, {})), *_open_transform(program, facts)]
    return sorted(found, key=lambda observation: PHASES.index(observation.phase))


def _unwrapped(observation: Observation, subclass: Subclass) -> Iterator[Observation]:
    if observation.quality:
        yield observation
        return
    for position, part in enumerate(subclass.parts):
        # A gradient may be None, or plain zeros.
        inner = f'getattr({observation.torch}, "{part}", {observation.torch})'
        if observation.kind == "effect":
            inner = f'[getattr(t, "{part}", t) for t in {observation.torch}]'
        first = replace(observation, torch=inner)
        yield replace(first, name=f"{observation.name}, part {position + 1}", jax=None) if position else first


def _requires_grad(name: str) -> Observation:
    return Observation(f"{name}.requires_grad", "metadata", "forward", f"{name}.requires_grad", None, "requires_grad")


def _outputs(program: Program) -> Iterator[Observation]:
    for out in output_names(program):
        yield Observation(out, "output", "forward", out, out)
    yield from map(_requires_grad, output_names(program))


def _gradients(program: Program, facts: Facts) -> Iterator[Observation]:
    for name, (torch, jax) in gradients(program, facts).items():
        yield Observation(f"{name}.grad", "gradient", "backward", torch, jax)
    if backward_pass(program).gradients == "variables" and "existing_grad" in program.schedule.actions:
        for leaf in (leaf_name(spec) for spec in program.inputs if spec.requires_grad):
            yield Observation(f"{leaf}.grad after autograd.grad", "state", "backward", f"{leaf}.grad", None)
    retained = {call.args[0] for call in calls(program.steps) if call.op == "retain_grad"}
    for name in sorted(retained.intersection([*callers_values(program), *program.outputs])):
        grad = f"{callers_name(program, name)}.grad"
        yield Observation(grad, "gradient", "backward", grad, None)


def _of_the_earlier_call(program: Program) -> Iterator[Observation]:
    for position, (name, _) in enumerate(earlier_results(program)):
        kind = "gradient" if name.endswith(".grad") else "output"
        yield Observation(f"{name} of the earlier call", kind, "backward", f"earlier[{position}]", None)


def _of_constructs(caller: Caller) -> Iterator[Observation]:
    for construct in caller.constructs:
        for name, text in construct.observed(caller) if construct.observed else ():
            yield Observation(name, "state", "backward", text, None, follows_gradients=True)


def _open_transform(program: Program, facts: Facts) -> Iterator[Observation]:
    """A graph enters and leaves one by plain calls, and a backend that gives up between them falls back in silence."""
    if "transform" in features(program, facts) or backward_pass(program).gradients == "results":
        is_open = "torch._C._functorch.get_dynamic_layer_stack_depth() > 0"
        yield Observation("whether a transform is left open", "state", "backward", is_open, None, "open transform")


def _recomputed(inside: Inside) -> bool:
    """Eager runs such an effect again in the backward pass, and compiled code by design does not."""
    return "checkpoint" in inside and "backward" not in inside


def _state(program: Program, facts: Facts) -> Iterator[Observation]:
    placed = [(step, inside) for step, inside in walk(program.steps) if isinstance(step, Call)]
    repeated = {call.args[1] for call, inside in placed if OPS[call.op].kind == "tally" and _recomputed(inside)}
    for spec in (spec for spec in program.inputs if spec.role != "scalar"):
        name = spec.name
        jax = f"{name}[...]" if spec.role == "buffer" else name
        yield Observation(f"{name} after the call", "state", "forward", name, jax)
        if name not in repeated:
            yield Observation(f"{name} after backward", "state", "backward", name, jax)
        if facts.values[name].written:
            yield _requires_grad(name)
    # A backward that reuses memory can overwrite what the caller still holds.
    for out in output_names(program):
        yield Observation(f"{out} after backward", "state", "backward", out, None)


def _effects(program: Program) -> Iterator[Observation]:
    ordered: dict[Phase, list[object]] = {"forward": [], "backward": []}
    hooks = []
    joins_calls = not having("joins_calls").isdisjoint(program.schedule.actions)
    for step, inside in walk(program.steps):
        if not isinstance(step, Call) or "tag" not in step.options:
            continue
        tag, is_hook = step.options["tag"], OPS[step.op].kind == "hook"
        if is_hook:
            hooks.append(tag)
        phase: Phase = "backward" if "backward" in inside or is_hook else "forward"
        logged = f"[t for tag, t in log if tag == {tag!r}]"
        in_torch = f"[t for tag, t in watched if tag == {tag!r}]" if is_hook else logged
        of_separate_calls = joins_calls and phase == "backward"
        yield Observation(f"log {tag}", "effect", phase, in_torch, logged, of_separate_calls=of_separate_calls)
        if phase == "forward" and not _recomputed(inside):
            yield Observation(f"log {tag} after backward", "effect", "backward", logged, None)
        if OPS[step.op].ordered:
            ordered[phase].append(tag)
    for phase, tags in ordered.items():
        if len(tags) > 1:
            order = f"[tag for tag, _ in log if tag in {tags}]"
            yield Observation(f"order of the {phase} log", "effect", phase, order, order)
    if len(hooks) > 1:
        order = f"[tag for tag, _ in watched if tag in {hooks}]"
        yield Observation("order of the hooks", "effect", "backward", order, None, "order", HOOK_ORDER)


def _memory(name: str) -> str:
    return f"{name}.untyped_storage().data_ptr()"


def _tensor_arguments(program: Program) -> list[str]:
    scalars = {spec.name for spec in program.inputs if spec.role == "scalar"}
    return [name for name in model_arguments(program) if name not in scalars]


def _saved(program: Program, facts: Facts) -> Iterator[Observation]:
    """A model that is one checkpoint needs only its arguments. To keep an output costs nothing."""
    if "recompute" in features(program, facts):
        arguments = _tensor_arguments(program)
        free = ", ".join(map(_memory, [*arguments, *output_names(program)]))
        own = f"t.is_floating_point() and t.numel() > 1 and {_memory('t')} not in [{free}]"
        # Near a convolution, Inductor keeps an argument as a copy in another layout.
        kept = f"any({own} and not any(map(t.equal, [{', '.join(arguments)}])) for t in saved)"
        yield Observation("whether an intermediate was saved", "recompute", "forward", kept, None, "saved tensor")


def _strides(name: str) -> str:
    return f"[stride for stride, size in zip({name}.stride(), {name}.shape) if size > 1]"


def _layouts(program: Program, facts: Facts) -> Iterator[Observation]:
    """`.grad` has its leaf's strides if those are dense, whatever the strides of what was added to it."""
    for spec in program.inputs:
        grad = f"{leaf_name(spec)}.grad"
        if spec.requires_grad and spec.shape and gradients(program, facts)[leaf_name(spec)][0] == grad:
            strides = f"None if {grad} is None else {_strides(grad)}"
            yield Observation(f"strides of {grad}", "metadata", "backward", strides, None, "gradient strides")
    for out in output_names(program):
        yield Observation(f"strides of {out}", "metadata", "backward", _strides(out), None, "strides", OUTPUT_STRIDES)


def _aliasing(program: Program) -> Iterator[Observation]:
    outs = output_names(program)
    for position, out in enumerate(outs):
        for other in (*_tensor_arguments(program), *outs[:position]):
            shared, quality = f"{_memory(out)} == {_memory(other)}", "output alias" if other in outs else "input alias"
            yield Observation(f"whether {out} aliases {other}", "alias", "backward", shared, None, quality)
