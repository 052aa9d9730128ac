"""What a construct declares. A construct is anything that `--focus` and `--exclude` can name."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Literal

from ..ir.edits import with_actions, with_flags
from ..ir.facts import Facts
from ..ir.program import Input, Program
from ..ir.steps import STORED_NAMES, Block, Call, Option, Shape, Step, calls, walk
from ..ops import FAMILY_OF

if TYPE_CHECKING:
    from ...oracles.render.caller import Caller
    from ..generate.builder import Builder
    from ..generate.choices import Choices

Names = Sequence[str]
Lines = list[str]
Property = Literal[
    # Generation bans it from one program in five, so that the other constructs meet more often.
    "common",
    # Most real models have it, so short programs focus on it by its rate too, and not only in its turn.
    "usual",
    # JAX has no meaning for it, so it stays out of the programs that do not focus on it.
    "only_in_focus",
    # A program that focuses on it has no integer data, which would leave it out or tell nothing about it.
    "inexact",
    # Its results round even on integer data.
    "rounds",
    # What it has `observed` rounds to float32 in a program of any dtype.
    "rounds_to_float32",
    # Its kernel accumulates in float32 in a program of any dtype.
    "accumulates_in_float32",
    # It changes what some op means in a way that JAX is not told.
    "beyond_jax",
    # A compile that fails may leave state changed that Python cannot read, so the process is replaced.
    "spoils_process",
    # A step takes several times as long to compile.
    "slow",
    # Sizes or strides are symbolic, which is slow too.
    "symbolic",
    # It is only a combination of others, so it counts as absent from a program that it would conflict with.
    "incidental",
    # A dispatch mode does not work with it, so the runs that measure rounding noise leave it out.
    "no_dispatch_mode",
    # Something is observed only in programs that hold it, so it gets more turns.
    "adds_observation",
    # An earlier call's gradients feed the observed call.
    "trains",
    # One backward pass goes through two calls of the model.
    "joins_calls",
    # Every input is a matrix of one shape.
    "one_shape",
]


def held(**names: object) -> set[str]:
    """The names whose values are true."""
    return {name for name, holds in names.items() if holds}


def features_of_steps(steps: Sequence[Step]) -> set[str]:
    found = {name for step, inside in walk(steps) for name in step.constructs(inside)}
    return found | {FAMILY_OF[call.op] for call in calls(steps)}


def requiring(name: str) -> Callable[[Program, Facts, set[str]], Iterable[str]]:
    """The `rules` of a construct that means nothing without another."""
    return lambda _, __, found: () if name in found else [f"a setting or an action has no meaning without {name}"]


@dataclass(frozen=True)
class Body:
    """The steps that the sweep puts in a region. There may be none."""

    steps: tuple[Step, ...]
    # The first value that they read, and the last that they make or else that operand.
    operand: str
    result: str
    shapes: dict[str, Shape]

    def name_like(self, other: str | None, prefix: str = "t") -> str:
        """A new name for a value of the other's shape, or for a number."""
        name = next(
            each for number in itertools.count(len(self.shapes)) if (each := f"{prefix}{number + 1}") not in self.shapes
        )
        self.shapes[name] = self.shapes[other] if other else ()
        return name

    def call(self, op: str, *args: str, **options: Option) -> tuple[Call, str]:
        """A step whose result has the shape of its first operand, and the name of that result."""
        out = self.name_like(args[0])
        return Call(op, args, out, options), out


@dataclass(eq=False)
class Construct:
    name: str
    # For docs/constructs.md.
    doc: str = ""
    _: KW_ONLY
    properties: Sequence[Property] = ()
    # How a finding's title says it, if it always does.
    phrase: str = ""

    # How it is generated.
    variant_of: str | None = None
    # The percent of programs that focus on it. Most of those then hold it several times.
    rate: int = 0
    # Without focus, its chance in percent wherever it could stand.
    percent: int = 0
    # Its share among the kinds of step, and what generates one if that is not just an op of its family.
    weight: int | None = None
    generate: Callable[[Builder], list[Step]] | None = None
    # What comes into focus with it: always, besides what it is a variant of; and in half of its programs.
    needs: Names = ()
    companions: Names = ()
    # In focus: how it changes the first input, and what it adds to the builder's steps at four moments.
    first_input: Callable[[Builder, Input], Input] | None = None
    before_body: Callable[[Builder], None] | None = None
    # Left out if another construct has generated the body.
    opening_body: Callable[[Builder], None] | None = None
    after_body: Callable[[Builder], None] | None = None
    after_outputs: Callable[[Builder], None] | None = None
    # Candidates that add it to a finished program, of which the first valid one is taken; and the way back.
    add: Callable[[Program, Facts, Choices], Iterable[Program]] | None = None
    remove: Callable[[Program], Program] | None = None
    # Candidates for the minimizer that keep it, with fewer options.
    plainer: Callable[[Program], Iterable[Program]] = lambda _: ()
    # Whether a program holds it, unless a step's `constructs` says so.
    present: Callable[[Program, Facts], object] | None = None

    # Its place in the sweep, unless it has an `add` or is a family of ops.
    # The program with it in each place that it can take, always in the same order. They need not be valid.
    departures: Callable[[Program], Iterable[Program]] | None = None
    # The most that it gives, for each of the program's values.
    departures_per_value: int = 1
    # Or the families of ops that the caller runs, each `before` the call or `after` it.
    callers_ops: Sequence[tuple[str, str]] = ()

    # Where it is valid.
    # By the reason, what no program holds with it. One of the two declares the pair.
    conflicts: Mapping[str, Names] = field(default_factory=dict)
    # A program holds at most one of a group.
    group: str = ""
    # The only families of ops that it works with.
    only_families: Names | None = None
    # What is wrong with a program that holds it, given the names of all that the program holds.
    rules: Callable[[Program, Facts, set[str]], Iterable[str]] = lambda *_: ()
    not_on_pipelines: Names = ()
    since_torch: tuple[int, int] = (2, 6)
    # Pieces of the errors with which compiled code may decline it.
    may_refuse: Names = ()

    # Its PyTorch source: import statements and definitions; then lines before the model's call, and around it.
    imports: Names = ()
    prelude: str = ""
    # Those that come first and change PyTorch's state, and so never run in gradsift's own process.
    process_preludes: Names = ()
    before_call: Callable[[Caller], Lines] = lambda _: []
    around_call: Callable[[Caller, Lines], Lines] = lambda _, lines: lines
    # Lines after the backward pass, and by name the tensors to compare after those.
    after_backward: Callable[[Caller], Lines] | None = None
    observed: Callable[[Caller], Iterable[tuple[str, str]]] | None = None

    # How it is compiled: expressions by the path of a setting below `torch`, and fields of the harness's `SetUp`.
    config: Mapping[str, str] = field(default_factory=dict)
    set_up: Mapping[str, object] = field(default_factory=dict)
    # The part of the compiler without which those two do not apply.
    configures: Literal["decompositions", "inductor", "compiled_autograd"] | None = None

    def __post_init__(self) -> None:
        self.needs = (*filter(None, [self.variant_of]), *self.needs)


@dataclass(eq=False, kw_only=True)
class Region(Construct):
    """A kind of step that holds other steps. Its `generate` makes a Step, which has the rest of its meaning."""

    # For the sweep, the ways to put steps in it. Each gives None for steps that it does not take.
    forms: Sequence[Callable[[Body], Step | None]] = ()
    not_on_pipelines: Names = ("torchscript",)


@dataclass(eq=False, kw_only=True)
class With(Region):
    """A `with` statement. In JAX it is only its steps, which may be cut off from gradients."""

    context: str
    grad_enabled: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        STORED_NAMES["kind"].add(self.name)
        self.forms = [lambda body: Block(self.name, body.steps) if body.steps else None]


@dataclass(eq=False, kw_only=True)
class Action(Construct):
    """Something that the caller does. It is stored by its name, which gives it its `present`, `add` and `remove`."""

    # Every leaf's `.grad` is set to this beforehand.
    initial_grad: Literal["zeros", "ones"] | None = None
    # The call, given the model's arguments.
    call: str | None = None
    # The prelude's functions that turn a tensor into what crosses the call, as an argument or a result, and back.
    encoding: tuple[str, str] | None = None
    # With this it conflicts with the backward passes that the model runs itself.
    around_backward: Callable[[Lines], Lines] | None = None
    # Lines to run first, given those of one call and its backward pass; in PyTorch and in JAX.
    before: Callable[[Caller, Lines, Lines], Lines] = lambda *_: []
    jax_before: Callable[[Caller, Lines, Lines], Lines] = lambda *_: []

    def __post_init__(self) -> None:
        super().__post_init__()
        STORED_NAMES["actions"].add(self.name)
        self.present = lambda program, _: self.name in program.schedule.actions
        self.add = lambda program, *_: [with_actions(program, {*program.schedule.actions, self.name})]
        self.remove = lambda program: with_actions(program, set(program.schedule.actions) - {self.name})


@dataclass(eq=False, kw_only=True)
class BackwardPass(Action):
    group: str = "backward passes"
    # The caller's lines; or, given the forward's call, the body of a model that differentiates itself.
    torch: Callable[[Caller], Lines] = lambda _: []
    in_model: Callable[[Caller, str], Lines] | None = None
    # From the cotangent of each result, those of each of JAX's passes. None where JAX has no meaning for it.
    jax: Callable[[dict[str, str]], list[dict[str, str]]] | None = lambda cotangents: [cotangents]
    # Each result has a pass of its own.
    separate: bool = False
    # Where the gradients are afterwards: in `.grad`, in variables, or among the model's results.
    gradients: Literal["accumulated", "variables", "results"] = "accumulated"


@dataclass(eq=False, kw_only=True)
class EarlierCall(Action):
    """A call on other tensors comes before the observed one. It is compared with eager's, and JAX skips it."""

    group: str = "earlier calls"
    vary: Callable[[Program], Program] = lambda program: program
    around_earlier: Callable[[Lines], Lines] = lambda lines: lines
    has_backward: bool = True
    is_compared: bool = True


@dataclass(eq=False, kw_only=True)
class Subclass(Action):
    """The caller wraps every input and cotangent, by the prelude's function of this name, and unwraps what it sees."""

    group: str = "subclasses and unusual sizes"
    not_on_pipelines: Names = ("torchscript",)
    # The attributes that hold its plain tensors. JAX speaks for the first.
    parts: Names
    # A layout is made inside it, because it cannot take such views itself.
    wraps_layout: bool = False


@dataclass(eq=False, kw_only=True)
class Setting(Construct):
    """A way to configure the compiler, which should change no result. Without a `present`, it is stored as a flag."""

    not_on_pipelines: Names = ("torchscript",)
    # Generation gives it to every program with one of these. In a sweep it is a departure like any other.
    implied_by: Names = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.present is None:
            STORED_NAMES["flags"].add(self.name)
            self.present = lambda program, _: self.name in program.settings.flags
            self.add = lambda program, *_: [with_flags(program, {*program.settings.flags, self.name})]
            self.remove = lambda program: with_flags(program, set(program.settings.flags) - {self.name})
