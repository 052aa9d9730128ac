"""Removes a pattern from a program while changing as little else as it can."""

import functools
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from ...strategies.constructs.declared.regions.checkpoint import Checkpoint
from ...strategies.constructs.declared.regions.function import Function
from ...strategies.ir.edits import inlined, rename, swap, unused_name
from ...strategies.ir.facts import Facts
from ...strategies.ir.program import Input, Program, caller_block, caller_steps, model_steps
from ...strategies.ir.steps import Block, Call, Step, arguments, calls
from ...strategies.ops import OPS
from ...strategies.removal import bridged, copies, fresh_names, pruned, without
from ...strategies.tracing.validate import trace
from .passes import SAVING_STAND_INS, one_setting_fewer, stand_ins, with_defaults, with_dtype, with_usual_sizes
from .patterns import Pattern, Site, matches, matching, pattern_of, sites
from .reducer import valid


@functools.lru_cache(maxsize=8)
def _sites(stored: str) -> list[Site]:
    """Triage asks about one program for each of many patterns."""
    program = Program.from_json(stored)
    return sites(program, trace(program))


def remove_pattern(program: Program, pattern: Pattern) -> Program | None:
    """None if the program does not match, or no valid program is without the pattern."""
    found = _sites(program.to_json())
    if not matches(pattern, found):
        return None
    # The rarest construct costs the program least.
    order = sorted(pattern, key=lambda wanted: (len(matching(wanted, found)), -len(wanted.split())))
    return next(filter(None, (_without_sites(program, wanted) for wanted in order)), None)


def without_any(program: Program, patterns: Iterable[Pattern]) -> Program | None:
    """None if none of them could be removed."""
    lighter = None
    for pattern in patterns:
        lighter = remove_pattern(lighter or program, pattern) or lighter
    return lighter


def is_stuck_with(program: Program, patterns: Iterable[Pattern]) -> bool:
    """Whether it holds one of them that cannot be removed."""
    found = _sites(program.to_json())
    return any(matches(pattern, found) and remove_pattern(program, pattern) is None for pattern in patterns)


def _without_sites(program: Program, wanted: str) -> Program | None:
    def left(candidate: Program) -> list[Site]:
        return matching(wanted, sites(candidate, trace(candidate)))

    while found := left(program):
        facts = trace(program)
        edits = filter(None, (valid(edit) for site in found for edit in _edits(program, facts, site)))
        if (better := next((edit for edit in edits if len(left(edit)) < len(found)), None)) is None:
            return None
        program = better
    return program


def interchangeable_ops(minimal: Program, keeps_bug: Callable[[Program], bool]) -> set[str]:
    """The plain ops of a minimal program whose twins do as well."""
    return {op for op, plain, twin in stand_ins(minimal) if valid(plain) == minimal and keeps_bug(twin)}


def essential_pattern(minimal: Program, keeps_bug: Callable[[Program], bool]) -> Pattern:
    """The traits of a minimal program that the bug cannot do without."""
    # To remove every op that saves a tensor would remove other bugs too, so a pattern names the one that it has.
    telling = {call.op for call in calls(minimal.steps)} - (interchangeable_ops(minimal, keeps_bug) - SAVING_STAND_INS)

    def traits(program: Program) -> set[str]:
        return {trait for site in pattern_of(program, trace(program), telling) for trait in site.split()}

    program = minimal
    while True:
        facts, have = trace(program), traits(program)
        edits = filter(None, (valid(edit) for site in sites(program, facts) for edit in _edits(program, facts, site)))
        # The ops stay: another in the place of one may have a bug of its own.
        ops = {trait for trait in have if trait.startswith("op:")}
        plainer = next((edit for edit in edits if ops <= traits(edit) < have and keeps_bug(edit)), None)
        if plainer is None:
            return pattern_of(program, facts, telling)
        program = plainer


def _edits(program: Program, facts: Facts, site: Site) -> Iterator[Program]:
    """Changes that remove some trait of a site, gentlest first."""
    match place := site.place:
        case int():
            before, after = program.outputs[:place], program.outputs[place + 1 :]
            name, schedule = program.outputs[place], program.schedule
            steps, names = copies(program, [name])
            if name in schedule.unused:
                yield replace(program, schedule=replace(schedule, unused=tuple(set(schedule.unused) - {name})))
            copied = replace(program, steps=(*program.steps, *steps), outputs=(*before, *names, *after))
            yield copied
            # What the caller does to the output, it now does to the copy.
            theirs = rename(program, {name: names[0]})
            steps = (*caller_block(program, "before"), *model_steps(program), *steps, *caller_block(theirs, "after"))
            yield replace(copied, steps=steps, schedule=replace(schedule, unused=theirs.schedule.unused))
            yield replace(program, outputs=(*before, *after))
        case Input():
            yield from _input_edits(program, place)
        case Checkpoint():
            yield swap(program, place, replace(place, reentrant=False))
            yield swap(program, place, replace(place, policy="save_nothing"))
            yield from inlined(program, place)
        case Block():
            yield from inlined(program, place)
            yield pruned(without(program, facts, [place]))
        case Function():
            yield from _function_edits(program, facts, place)
        case Call():
            yield from _call_edits(program, facts, place)
        case Step():
            yield from inlined(program, place)
            yield bridged(program, facts, place)
        case "settings":
            yield from one_setting_fewer(program)
            yield with_dtype(program, "float64")
            yield from (replace(program, outputs=(name,)) for name in program.outputs)


def _input_edits(program: Program, spec: Input) -> Iterator[Program]:
    def having(base: Program, changed: Input) -> Program:
        return replace(base, inputs=tuple(changed if other is spec else other for other in program.inputs))

    yield having(program, replace(spec, transposed=False))
    yield having(program, replace(spec, layout="dense"))
    yield having(program, replace(spec, extreme=None))
    yield with_usual_sizes(program)
    yield replace(program, schedule=replace(program.schedule, overwritten=None))
    yield having(program, replace(spec, role="input"))
    copy = unused_name(program)
    renamed = rename(program, {spec.name: copy})
    yield having(
        replace(renamed, steps=(Call("clone", (spec.name,), copy), *renamed.steps)), replace(spec, role="input")
    )


def _function_edits(program: Program, facts: Facts, step: Function) -> Iterator[Program]:
    yield swap(program, step, replace(step, stash=False))
    yield from (swap(program, step, step.without_style(style)) for style in step.styles)
    steps, results = copies(program, step.results)
    yield swap(program, step, replace(step, forward=(*step.forward, *steps), results=results))
    # Where no cotangent fits, the argument itself has the shape of its gradient.
    cotangents = {facts.values[grad].shape: grad for grad in step.grads}
    args = [arg for arg in arguments(step) if facts.values[arg].requires_grad]
    every = {arg: cotangents.get(facts.values[arg].shape, arg) for arg in args} | dict(step.gradients)
    yield swap(program, step, replace(step, gradients=tuple(every.items())))
    # None may have mattered only as a gradient that is not the derivative.
    scaled = [
        Call("scale", (g,), name, {"value": 3}) for g, name in zip(every.values(), fresh_names(program), strict=False)
    ]
    gradients = tuple((arg, call.out or arg) for arg, call in zip(every, scaled, strict=True))
    yield swap(program, step, replace(step, backward=(*step.backward, *scaled), gradients=gradients))
    yield from inlined(program, step)
    yield bridged(program, facts, step)


def _call_edits(program: Program, facts: Facts, call: Call) -> Iterator[Program]:
    yield from with_defaults(program, call)
    if "value" in call.options:
        yield swap(program, call, replace(call, options={**call.options, "value": 0.5}))
    if call.out is None:
        yield swap(program, call)
        # The write may have been the only path of a gradient, so return what it read.
        yield replace(swap(program, call), outputs=(*program.outputs, *call.args[1:]))
        yield without(program, facts, [call])
        if OPS[call.op].kind == "write":
            # Later steps may rely on the memory's small values, or on its needing a gradient.
            owner, mean = facts.lineage(call.args[0])[-1], unused_name(program)
            yield swap(program, call, Call("sin_", (owner,)))
            yield swap(program, call, Call("mean_all", call.args[-1:], mean), Call("add_", (owner, mean)))
        return
    if call in caller_steps(program, "before"):
        # The caller passes a copy, or the model takes the view itself.
        yield pruned(without(program, facts, [call]))
    if OPS[call.op].consumes and call.op.removesuffix("_") in OPS:
        yield swap(program, call, replace(call, op=call.op.removesuffix("_")))
    if facts.values[call.out].shape == facts.values[call.args[0]].shape:
        yield from (swap(program, call, Call(op, call.args[:1], call.out)) for op in ("clone", "neg", "sin", "atan"))
    yield from (bridged(program, facts, call, bounded) for bounded in (False, True))
