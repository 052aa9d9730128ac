"""Describes the part of a program that a bug needs, for its signature and to find that part in other programs.

A site is a step, an input, an output or the program's settings, and has traits such as `write` or `in:backward`.
A pattern is a list of sets of traits. A program matches if each set is among the traits of one of its sites.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from ...strategies.constructs.application import Application, traits_of_bodies
from ...strategies.constructs.construct import held
from ...strategies.constructs.declared.opinfo import TableCall
from ...strategies.constructs.declared.regions.checkpoint import Checkpoint
from ...strategies.constructs.declared.regions.function import Function
from ...strategies.ir.facts import Facts
from ...strategies.ir.program import SMALL, Input, Program, caller_steps, dtypes, model_steps
from ...strategies.ir.steps import Block, Call, Step, arguments, calls, defined, reads, walk
from ...strategies.ops import FAMILY_OF, OPS

# Each item holds the traits of one site, separated by spaces.
Pattern = tuple[str, ...]

_TELLING_FAMILIES = ("random", "cast", "metadata", "resampling")
# The patterns of stored findings may have these, which no site has any more.
_RETIRED = {"one_cell", "adds_unit_dimension", "rounded_scale", "inexact_value", "discarded", "inner_hook"}


@dataclass(frozen=True)
class Site:
    # An output is given by its position.
    place: Step | Input | int | Literal["settings"]
    traits: frozenset[str]


def sites(program: Program, facts: Facts) -> list[Site]:
    return list(_Describer(program, facts).sites())


def matching(wanted: str, found: list[Site]) -> list[Site]:
    traits = set(wanted.split()) - _RETIRED
    return [site for site in found if traits <= site.traits]


def matches(pattern: Pattern, found: list[Site]) -> bool:
    return bool(pattern) and all(matching(wanted, found) for wanted in pattern)


def pattern_of(program: Program, facts: Facts, telling_ops: Collection[str]) -> Pattern:
    """What is unusual in a minimal program. Ops other than `telling_ops` are there only as something of their kind."""
    described = []
    for site in sites(program, facts):
        traits = {t for t in site.traits if not t.startswith("op:") or t.removeprefix("op:") in telling_ops}
        traits.discard("odd_shape")
        if {t for t in traits if not t.startswith("in:")} - {
            "input",
            "output",
            "settings",
            "view",
        } or "in:before" in traits:
            described.append(" ".join(sorted(traits, key=lambda trait: (":" in trait, trait))))
    implied = {a for a in described for b in described if set(a.split()) < set(b.split())}
    return tuple(sorted(set(described) - implied))


class _Describer:
    def __init__(self, program: Program, facts: Facts) -> None:
        self.program, self.facts = program, facts
        self.roles = {spec.name: spec.role for spec in program.inputs}
        steps = [step for step, _ in walk(program.steps)]
        self.makers = {step.out: step for step in steps if isinstance(step, Call)}
        self.functions = {out: step for step in steps if isinstance(step, Function) for out in step.outs}
        self.ungraded = set(defined(step for step in steps if isinstance(step, Block) and step.kind == "no_grad"))
        self.shared_inputs = {facts.lineage(name)[-1] for name in defined(caller_steps(program, "before"))}
        self.checkpointed = set(defined(step for step in steps if isinstance(step, Checkpoint)))

    def sites(self) -> Iterator[Site]:
        program = self.program
        owners = [self.facts.lineage(name)[-1] for name in program.outputs]
        # That the model reads an output too matters only where something looks at its gradient.
        hooked = [call.args[0] for call in calls(program.steps) if OPS[call.op].kind == "hook"]
        own_hooks = [call for call in calls(model_steps(program)) if OPS[call.op].kind == "hook"]
        watched = {*hooked, *program.schedule.unused}
        for position, name in enumerate(program.outputs):
            traits = held(
                output=True, shared=owners.count(owners[position]) > 1, unused=name in program.schedule.unused
            )
            traits |= held(
                also_read=name in watched and reads(model_steps(program)).count(name) > reads(own_hooks).count(name)
            )
            yield Site(position, frozenset(traits | {f"is:{trait}" for trait in self.value(name)}))
        ordered_in_backward: set[bool] = set()
        read: set[str] = set()
        for step, inside in walk(program.steps):
            traits = self.step(step) | {f"in:{region}" for region in traits_of_bodies(inside)}
            if isinstance(step, Call) and OPS[step.op].ordered:
                traits |= held(follows_ordered=("backward" in inside) in ordered_in_backward)
                ordered_in_backward.add("backward" in inside)
            if isinstance(step, Call):
                kind, memories = OPS[step.op].kind, [self.facts.lineage(arg)[-1] for arg in step.args]
                target = memories.pop(0 if kind == "write" else 1) if kind in ("write", "tally") else None
                traits |= held(overwrites_read_input=target in read and target in self.roles)
                read.update(memories if kind in ("pure", "write") else [])
            if not (isinstance(step, Block) and step.is_callers):
                yield Site(step, frozenset(traits))
        for spec in program.inputs:
            if spec.role != "buffer":
                traits = held(input=True, transposed=spec.transposed, odd_shape=spec.shape != (2,))
                traits |= held(
                    overwritten=spec.name == program.schedule.overwritten, large=spec.size > SMALL, empty=not spec.size
                )
                traits |= {spec.extreme} if spec.extreme else set()
                yield Site(spec, frozenset({spec.role, spec.layout, *traits} - {"dense"}))
        traits = held(settings=True, dynamic=program.settings.dynamic, several_outputs=len(program.outputs) > 1)
        traits |= held(autotune_choice=program.settings.autotune_choice)
        traits |= {*(f"dtype:{dtype}" for dtype in dtypes(program)), f"cotangents:{program.schedule.cotangents}"}
        traits |= {*program.schedule.actions, *program.settings.flags}
        if optimizer := program.schedule.optimizer:
            traits |= {"optimizer", *(f"with:{key}" for key in optimizer.options)}
            traits |= held(complex=optimizer.complex, tensor_rate=optimizer.tensor_rate)
            traits |= {f"calls:{optimizer.name}"} - {"calls:SGD"}
        # `build_kernels` only looks. To take it out would hide a bug, and a GPU builds every kernel anyway.
        yield Site("settings", frozenset(traits - {"dtype:float64", "cotangents:contiguous", "build_kernels"}))

    def value(self, name: str) -> set[str]:
        lineage = self.facts.lineage(name)
        views = [self.makers[alias].op for alias in lineage[:-1] if alias in self.makers]
        functions = [self.functions[alias] for alias in lineage if alias in self.functions]
        return held(
            view=any(op != "detach" for op in views),
            detached="detach" in views,
            reshaped=any(OPS[op].consumes for op in views),
            of_no_grad=self.ungraded.intersection(lineage[:-1]),
            aliased=lineage[-1] in self.shared_inputs,
            of_input=lineage[-1] in self.roles,
            written=self.facts.values[name].written,
            no_grad=not self.facts.values[name].requires_grad,
            of_checkpoint=self.checkpointed.intersection(lineage),
            of_function=functions,
            of_function_alias=any(set(arguments(function)).intersection(lineage) for function in functions),
        )

    def step(self, step: Step) -> set[str]:
        match step:
            case Function():
                return self.function(step)
            case TableCall():
                return {f"calls:{step.invocation.name}", *held(complex=step.invocation.is_complex)}
            case Application():
                return traits_of_bodies([step.function]) - {"second_derivative"}
            case Block():
                return {f"block:{step.kind}"}
            case Call():
                kind = OPS[step.op].kind
                operand = self.value(step.args[0]) - {"written"} if kind in ("write", "hook") else set()
                target = {f"target:{trait}" for trait in operand}
                value = step.options.get("value")
                neutral = held(neutral=step.op == "neutral" or (step.op == "scale" and value == 1))
                family = {FAMILY_OF[step.op]}.intersection(_TELLING_FAMILIES)
                options = {f"with:{key}" for key in step.options if key in OPS[step.op].optional}
                return {f"op:{step.op}", kind, *options, *target, *neutral, *family} - {"pure"}
        return set(step.constructs(()))

    def function(self, step: Function) -> set[str]:
        args, saved = arguments(step), step.saved
        lineages = [self.facts.lineage(result) for result in step.results]
        differentiable = [arg for arg in args if self.facts.values[arg].requires_grad]
        return set(step.styles) | held(
            function=True,
            saves=saved,
            stash=step.stash and saved,
            stashes_buffer=step.stash and any(self.roles.get(name) == "buffer" for name in saved),
            several_results=len(step.results) > 1,
            returns_twice=any(out in self.facts.same_object for out in step.outs)
            or len(set(step.results)) < len(step.results),
            returns_argument=any(set(args).intersection(lineage) for lineage in lineages),
            returns_view=any("view" in self.value(result) for result in step.results if result not in args),
            returns_written=any(self.facts.values[r].written for r in step.results if r not in args),
            none_gradient=not set(differentiable) <= set(dict(step.gradients)),
        )
