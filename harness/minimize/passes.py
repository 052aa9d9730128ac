"""Ways to make a program smaller. To add one, write a generator of candidates and list it in a phase below."""

import functools
import itertools
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from ...strategies.constructs.declared.dtypes import DTYPES
from ...strategies.constructs.declared.inputs import LAYOUTS
from ...strategies.constructs.declared.lengths import THRESHOLDS
from ...strategies.constructs.registry import CONSTRUCTS
from ...strategies.ir.edits import (
    inlined,
    rename,
    rewrite,
    swap,
    with_schedule,
    with_settings,
    with_usual_variation,
)
from ...strategies.ir.facts import Facts
from ...strategies.ir.program import DType, Input, Program, Schedule, Settings, count_steps
from ...strategies.ir.steps import Call, Option, Options, Shape, Step, Wrapper, arguments, calls, reads, walk
from ...strategies.ops import FAMILY_OF, OPS
from ...strategies.removal import bypassed, pruned, visible, without
from ...strategies.tracing.validate import is_valid

Reduction = Callable[[Program, Facts], Iterator[Program]]
Spelled = tuple[str, Options]

# The plainest ops, each with an unrelated twin. A step is replaced only if the bug shows with both, which tells
# "any op like this will do" from a second bug in the plain op itself.
STAND_INS: list[tuple[Spelled, Spelled]] = [
    (("scale", {"value": 2}), ("neg", {})),
    (("alias", {}), ("movedim", {"first": 0, "second": 0})),
    (("scale_", {"value": 2}), ("sin_", {})),
    (("add", {}), ("sub", {})),
    (("add_", {}), ("sub_", {})),
    (("tally", {}), ("accumulate", {})),
    (("sum_all", {}), ("mean_all", {})),
    (("square", {}), ("cos", {})),
    (("exp", {}), ("tanh", {})),
    (("mul", {}), ("div", {})),
    (("select", {"dim": 0, "at": 1}), ("slice", {"dim": 0, "start": 1, "stop": None, "stride": 1})),
    (("hook_scale", {"value": 3}), ("hook_scale", {"value": -2})),
    (("times_rand", {}), ("dropout", {})),
    (("unsqueeze_", {"dim": 0}), ("transpose_", {"first": 0, "second": -1})),
]
# A stand-in from one of these takes the place of its own family only.
_PECULIAR = ("random", "metadata")
SAVING_STAND_INS = {"square", "exp", "mul"}
_BINARY = {"add", "add_", "tally", "mul"}
_PLAINNESS = {plain: rank for rank, ((plain, _), _) in enumerate(STAND_INS)}
# A length this near to another may come of it, by padding or a window, and must then change with it.
_DERIVED = 5
_ROLES = ("input", "constant", "parameter", "activation", "buffer", "scalar")


def size(program: Program) -> tuple[float, ...]:
    """Every accepted candidate lowers this, so reducing ends."""
    every_call = calls(program.steps)
    return (
        count_steps(program),
        sum(len(inside) for _, inside in walk(program.steps)),
        len(program.outputs) + len(program.inputs),
        sum(step.complexity() for step, _ in walk(program.steps)),
        sum(_PLAINNESS.get(call.op, len(_PLAINNESS)) for call in every_call),
        sum(len(call.args) + len(call.options) for call in every_call),
        sum((spec.dtype is not None) + bool(spec.values) + bool(spec.extreme) for spec in program.inputs),
        list(DTYPES).index(program.dtype) + len(one_setting_fewer(program)),
        program.settings.autotune_choice,
        program.schedule.optimizer.complexity if program.schedule.optimizer else 0,
        (program.schedule.varied is not None) + abs(program.schedule.varied_dim) + (program.schedule.varied_by != 1),
        (program.settings.marked is not None) + abs(program.settings.marked_dim),
        sum(_ROLES.index(spec.role) + spec.transposed + (spec.layout != "dense") for spec in program.inputs),
        sum(not spec.size for spec in program.inputs),
        sum(spec.size + len(spec.shape) for spec in program.inputs),
        sum(_option_size(key, option) for call in every_call for key, option in call.options.items()),
        not program.integers,
        sum(spec.seed for spec in program.inputs),
    )


def _option_size(key: str, option: Option) -> float:
    if key == "value":
        return option != 2
    return len(option) if isinstance(option, tuple) else abs(option) if isinstance(option, int) else 0


def one_setting_fewer(program: Program) -> list[Program]:
    """Of the settings, or of what the caller does."""
    removals = [construct.remove(program) for construct in reversed(CONSTRUCTS.values()) if construct.remove]
    return [fewer for fewer in (*removals, with_schedule(program, cotangents="contiguous")) if fewer != program]


def with_dtype(program: Program, dtype: DType) -> Program:
    return replace(program, dtype=dtype, inputs=tuple(replace(spec, dtype=None) for spec in program.inputs))


def plain_settings(program: Program, facts: Facts) -> Iterator[Program]:
    inputs = tuple(replace(spec, transposed=False, layout="dense", extreme=None) for spec in program.inputs)
    yield with_dtype(replace(program, inputs=inputs, schedule=Schedule(), settings=Settings()), "float64")
    yield replace(program, schedule=Schedule(), settings=Settings())
    yield with_usual_sizes(program)
    yield from one_setting_fewer(program)
    yield from (plainer for construct in CONSTRUCTS.values() for plainer in construct.plainer(program))
    yield from (with_dtype(program, dtype) for dtype in DTYPES)


def without_dead_steps(program: Program, facts: Facts) -> Iterator[Program]:
    yield pruned(program)


def _pruning(program: Program) -> Callable[[Program], Program]:
    """Dead steps that are still there are ones that the bug needs, such as a random draw."""
    return pruned if pruned(program) == program else lambda candidate: candidate


def halves(program: Program, facts: Facts) -> Iterator[Program]:
    prune = _pruning(program)
    middle = len(program.steps) // 2
    if middle:
        yield prune(without(program, facts, program.steps[middle:]))
        yield prune(without(program, facts, program.steps[:middle]))


def without_runs(length: int) -> Reduction:
    def runs(program: Program, facts: Facts) -> Iterator[Program]:
        for end in range(len(program.steps), length - 1, -length):
            yield _pruning(program)(without(program, facts, program.steps[end - length : end]))

    return runs


def fewer_outputs(program: Program, facts: Facts) -> Iterator[Program]:
    prune = _pruning(program)
    outputs = program.outputs
    for name in outputs:
        yield prune(replace(program, outputs=(name,)))
    for position in range(len(outputs)):
        yield prune(replace(program, outputs=outputs[:position] + outputs[position + 1 :]))
    for name in (*visible(program.steps), *(spec.name for spec in program.inputs)):
        yield prune(replace(program, outputs=(name,)))


def fewer_regions(program: Program, facts: Facts) -> Iterator[Program]:
    prune = _pruning(program)
    for step, _ in walk(program.steps):
        yield from map(prune, inlined(program, step))
        yield from step.simplified(program, facts)
        if isinstance(step, Wrapper):
            yield swap(program, step, *step.steps[:1], step.with_bodies(lambda steps: steps[1:]))
            yield swap(program, step, step.with_bodies(lambda steps: steps[:-1]), *step.steps[-1:])


def fewer_steps(program: Program, facts: Facts) -> Iterator[Program]:
    prune = _pruning(program)
    for step, _ in reversed(list(walk(program.steps))):
        yield from map(prune, bypassed(program, step))
        yield prune(swap(program, step))
        yield prune(without(program, facts, [step]))


def fewer_inputs(program: Program, facts: Facts) -> Iterator[Program]:
    for position, spec in enumerate(program.inputs):
        for other in program.inputs[:position]:
            if (other.shape, other.values) == (spec.shape, spec.values) and (
                other.role == spec.role or (other.is_operand and spec.is_operand)
            ):
                yield rename(program, {spec.name: other.name})
        changes = [
            replace(spec, transposed=False, layout="dense"),
            replace(spec, dtype=None),
            replace(spec, values=()),
            replace(spec, extreme=None),
            *(replace(spec, role=role) for role in ("input", "constant")),
        ]
        for changed in changes if spec.is_operand else []:
            yield replace(program, inputs=tuple(changed if other is spec else other for other in program.inputs))


def with_defaults(program: Program, call: Call) -> Iterator[Program]:
    """An option or the last operands of a call left out."""
    optional = [key for key in call.options if key in OPS[call.op].optional]
    for dropped in [optional, *([key] for key in optional)] if optional else []:
        yield swap(program, call, replace(call, options={k: v for k, v in call.options.items() if k not in dropped}))
    for count in range(1, len(call.args) if OPS[call.op].meaning else 0):
        yield swap(program, call, replace(call, args=call.args[:count]))


def fewer_options(program: Program, facts: Facts) -> Iterator[Program]:
    for call in calls(program.steps):
        yield from map(_pruning(program), with_defaults(program, call))


def stand_ins(program: Program) -> Iterator[tuple[str, Program, Program]]:
    """A plain op's name, and the programs in which it and its twin take the place of one step."""
    for step, _ in walk(program.steps):
        if isinstance(step, Call):
            kind, operands, out = OPS[step.op].kind, step.args, step.out
        elif len(step.returns()) == 1:
            kind, operands, out = "pure", tuple(arguments(step)), step.returns()[0]
        else:
            continue
        for pair in STAND_INS:
            plain = pair[0][0]
            if OPS[plain].kind not in (kind, "pure" if kind == "view" else kind):
                continue
            if FAMILY_OF[plain] in _PECULIAR and not (
                isinstance(step, Call) and FAMILY_OF[step.op] == FAMILY_OF[plain]
            ):
                continue
            for args in dict.fromkeys(itertools.combinations(operands, 2 if plain in _BINARY else 1)):
                if out or args[0] == operands[0]:
                    first, twin = (swap(program, step, Call(op, args, out, options)) for op, options in pair)
                    yield plain, pruned(first), pruned(twin)


def _resized(program: Program, change: Callable[[Shape], Shape], only: str | None = None) -> Program:
    def one(spec: Input) -> Input:
        is_free = spec.is_operand and not spec.values
        shape = change(spec.shape) if is_free and only in (None, spec.name) else spec.shape
        fits = all(len(shape) in each.ranks for each in LAYOUTS if each.name == spec.layout)
        layout = spec.layout if fits else "dense"
        return replace(spec, shape=shape, transposed=spec.transposed and len(shape) > 1, layout=layout)

    return replace(program, inputs=tuple(map(one, program.inputs)))


def with_plain_shapes(program: Program) -> Program:
    return _resized(program, lambda shape: (2,))


def with_usual_sizes(program: Program) -> Program:
    """Neither empty nor large."""
    return _resized(program, lambda shape: tuple(length if 0 < length <= 32 else 2 for length in shape))


def smaller_shapes(program: Program, facts: Facts) -> Iterator[Program]:
    resized = functools.partial(_resized, program)
    # Two elements, not one: PyTorch treats a dimension of one specially, and so would a reader.
    yield resized(lambda shape: (2,) if shape else ())
    for only in (None, *(spec.name for spec in program.inputs if len(program.inputs) > 1)):
        yield resized(lambda shape: tuple(min(length, 2) for length in shape), only)
        yield resized(lambda shape: tuple(min(length, 2) for length in shape[:2]) + shape[2:], only)
        yield resized(lambda shape: tuple(length // 2 if length > 16 else length for length in shape), only)
        yield resized(lambda shape: shape[1:] if len(shape) > 1 else shape, only)
        yield resized(lambda shape: shape[:-1] if len(shape) > 1 else shape, only)
    for old in sorted({length for spec in program.inputs for length in spec.shape if length > 2}):
        for new in range(2, min(old, 4)):
            yield resized(lambda shape, old=old, new=new: tuple(new if length == old else length for length in shape))


def _shorter(length: int) -> list[int]:
    """Just past each threshold, since a compile is dear; then ever nearer to the length, for a bug with another."""
    past = [each for each in (2, *(threshold + 1 for threshold in THRESHOLDS)) if each < length]
    nearer = [length - (length >> halvings) for halvings in range(1, length.bit_length())]
    return [*past, *(each for each in nearer if each > past[-1])]


def _with_options_within(program: Program, old: int, new: int) -> Program:
    """Positions and counts along a dimension of the old length fit the new one."""

    def within(key: str, option: Option) -> Option:
        if key in ("index", "target") and isinstance(option, tuple):
            return tuple(min(at, new - 1) for at in (option[:new] if len(option) == old else option))
        if key in ("at", "start", "stop", "size", "k") and type(option) is int and option > 0:
            return max(option * new // old, key not in ("at", "start"))
        return option

    def fitted(step: Step) -> list[Step] | None:
        if not isinstance(step, Call):
            return None
        return [replace(step, options={key: within(key, option) for key, option in step.options.items()})]

    return rewrite(program, fitted)


def _shortened(program: Program, old: int, new: int, axis: int | None) -> Iterator[Program]:
    """Ways to shorten a length, in one axis counted from the end or in all. The later ones change more."""
    for reach in (0, _DERIVED):

        def change(shape: Shape, reach: int = reach) -> Shape:
            return tuple(
                max(length + new - old, 1) if abs(length - old) <= reach and axis in (None, at) else length
                for at, length in enumerate(shape, -len(shape))
            )

        yield (resized := _resized(program, change))
        yield _with_options_within(resized, old, new)


def shorter_lengths(program: Program, facts: Facts) -> Iterator[Program]:
    """For the lengths that a bug needs to be past a threshold."""
    shapes = [spec.shape for spec in program.inputs if spec.is_operand and not spec.values]
    for old in sorted({length for shape in shapes for length in shape if length >= THRESHOLDS[0]}, reverse=True):
        axes = sorted({at for shape in shapes for at, length in enumerate(shape, -len(shape)) if length == old})
        for axis in (None, *axes) if len(axes) > 1 else [None]:
            for new in _shorter(old):
                yield next(filter(is_valid, _shortened(program, old, new, axis)), program)


def plainer_options(program: Program, facts: Facts) -> Iterator[Program]:
    def plain(key: str, option: Option) -> Option:
        if key == "index":
            return (0,)
        if key == "reflected":
            return False
        # Other numbers, such as a stride or a power, mean something else at 0.
        return {"value": 2, "dim": 0, "at": 0, "start": 0, "keepdim": False, "rows": 1, "copies": 2}.get(key, option)

    for call in calls(program.steps):
        for key, option in call.options.items():
            yield swap(program, call, replace(call, options={**call.options, key: plain(key, option)}))


def earlier_autotune_choice(program: Program, facts: Facts) -> Iterator[Program]:
    for choice in range(2, program.settings.autotune_choice):
        yield with_settings(program, autotune_choice=choice)


def usual_places(program: Program, facts: Facts) -> Iterator[Program]:
    """Of what an earlier call varies, and of what is marked dynamic."""
    yield with_usual_variation(program)
    yield with_schedule(program, varied_dim=0)
    yield with_schedule(program, varied_by=1)
    yield with_settings(program, marked=None)
    yield with_settings(program, marked_dim=0)


def plainer_values(program: Program, facts: Facts) -> Iterator[Program]:
    inputs = tuple(replace(spec, seed=seed) for seed, spec in enumerate(program.inputs))
    yield replace(program, inputs=inputs, integers=True)
    yield replace(program, integers=True)
    yield replace(program, inputs=inputs)


def exposures(program: Program, facts: Facts) -> Iterator[Program]:
    """The same steps, observed more directly: as outputs, and without effects."""
    quiet = rewrite(program, lambda s: [] if isinstance(s, Call) and OPS[s.op].kind in ("log", "tally") else None)
    watched = [name for name in reads(program.steps) if name in visible(program.steps)]
    if not program.schedule.unused:
        yield replace(quiet, outputs=tuple(dict.fromkeys([*program.outputs, *watched])))


# These take steps and settings away, and leave the other steps as they are.
STEPS: list[Reduction] = [
    plain_settings,
    without_dead_steps,
    # A sweep never goes back to the first half, so a long program takes several.
    *[halves] * 4,
    without_runs(6),
    without_runs(3),
    fewer_outputs,
    without_runs(1),
    fewer_regions,
    fewer_steps,
]
STRUCTURE: list[Reduction] = [*STEPS, fewer_options, fewer_inputs]
DETAIL: list[Reduction] = [
    smaller_shapes,
    shorter_lengths,
    plainer_options,
    earlier_autotune_choice,
    usual_places,
    plainer_values,
]
