"""Everything that is looked at after a phase. To observe something new, add it here."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..strategies.facts import Facts
from ..strategies.ops import OPS
from ..strategies.program import Call, Program, Region, walk
from .caller import PHASES, Phase, leaf_name, output_names
from .verdict import Kind


@dataclass(frozen=True)
class Observation:
    name: str
    kind: Kind
    phase: Phase
    # Expressions over the caller's variables. None where JAX has no such notion.
    torch: str
    jax: str | None


def observations(program: Program, facts: Facts) -> list[Observation]:
    """Causes come before their consequences: the first one that differs names the mismatch."""
    found = [*_outputs(program), *_gradients(program), *_state(program, facts), *_effects(program)]
    return sorted(found, key=lambda observation: PHASES.index(observation.phase))


def _outputs(program: Program) -> Iterator[Observation]:
    for out in output_names(program):
        yield Observation(out, "output", "forward", out, out)
    for out in output_names(program):
        yield Observation(f"{out}.requires_grad", "metadata", "forward", f"{out}.requires_grad", None)


def _gradients(program: Program) -> Iterator[Observation]:
    for spec in program.inputs:
        if spec.requires_grad:
            grad = f"{leaf_name(spec)}.grad"
            yield Observation(grad, "gradient", "backward", grad, f"{spec.name}_grad")


def _recomputed(inside: tuple[Region, ...]) -> bool:
    """Eager runs such an effect again in the backward pass, and compiled code by design does not."""
    return "checkpoint" in inside and "backward" not in inside


def _state(program: Program, facts: Facts) -> Iterator[Observation]:
    placed = [(step, inside) for step, inside in walk(program.steps) if isinstance(step, Call)]
    repeated = {call.args[1] for call, inside in placed if OPS[call.op].kind == "tally" and _recomputed(inside)}
    for spec in program.inputs:
        name = spec.name
        jax = f"{name}[...]" if spec.role == "buffer" else name
        yield Observation(f"{name} after the call", "state", "forward", name, jax)
        if name not in repeated:
            yield Observation(f"{name} after backward", "state", "backward", name, jax)
        if facts.values[name].written:
            yield Observation(f"{name}.requires_grad", "metadata", "forward", f"{name}.requires_grad", None)
    # A backward that reuses memory can overwrite what the caller still holds.
    for out in output_names(program):
        yield Observation(f"{out} after backward", "state", "backward", out, None)


def _effects(program: Program) -> Iterator[Observation]:
    ordered: dict[Phase, list[object]] = {"forward": [], "backward": []}
    for step, inside in walk(program.steps):
        if not isinstance(step, Call) or OPS[step.op].kind != "log":
            continue
        tag = step.options["tag"]
        phase: Phase = "backward" if "backward" in inside else "forward"
        logged = f"[t for tag, t in log if tag == {tag!r}]"
        yield Observation(f"log {tag}", "effect", phase, logged, logged)
        if phase == "forward" and not _recomputed(inside):
            yield Observation(f"log {tag} after backward", "effect", "backward", logged, None)
        if OPS[step.op].ordered:
            ordered[phase].append(tag)
    for phase, tags in ordered.items():
        if len(tags) > 1:
            order = f"[tag for tag, _ in log if tag in {tags}]"
            yield Observation(f"order of the {phase} log", "effect", phase, order, order)
