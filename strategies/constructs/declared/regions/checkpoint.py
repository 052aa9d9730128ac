"""`torch.utils.checkpoint`. In JAX it is only its steps, so a checkpoint that changes a result is noticed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from ....ir.edits import swap, with_actions
from ....ir.facts import Facts, InvalidProgram
from ....ir.program import Program, model_steps
from ....ir.steps import Call, Inside, Node, Step, Wrapper, arguments, calls, defined, walk
from ....ir.text import function
from ....ops import FAMILY_OF, OPS
from ...construct import Construct, Region, held
from ..families import WITH_STATE

if TYPE_CHECKING:
    from .....oracles.render.jax_model import JaxWriter
    from .....oracles.render.torch_model import TorchWriter
    from ....generate.builder import Builder
    from ....tracing.tracer import Tracer

Policy = Literal["save_nothing", "save_products", "save_the_rest"]
IMPORT_CHECKPOINT = "from torch.utils.checkpoint import checkpoint"

_SAVES: dict[Policy, str] = {"save_products": "product", "save_the_rest": "not product"}
_POLICY = """\
def {name}():
    def policy(ctx, op, *args, **kwargs):
        product = op in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default, torch.ops.aten.mul.Tensor)
        return CheckpointPolicy.MUST_SAVE if {saves} else CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)"""
# PyTorch builds these out of ops that write in place.
_WRITE_INSIDE = """
    cosine_similarity cross_entropy hinge_embedding_loss nanmean nn_gru nn_grucell nn_lstm nn_rnn pad_circular
    poisson_nll_loss rms_norm rrelu_eval
"""
_MUTATING = ("write", "metadata", "custom_op", "effect", "random", "collective", "data_dependent", *WITH_STATE)
_MUTATING += tuple(f"op:{op}" for op in _WRITE_INSIDE.split())


class Checkpoint(Node, Wrapper, frozen=True, tag="checkpoint", tag_field="step"):
    """Takes the values that its steps read from outside, and returns those that are read after it."""

    steps: tuple[Step, ...]
    reentrant: bool = False
    policy: Policy = "save_nothing"

    @property
    def selective(self) -> bool:
        return self.policy != "save_nothing"

    def bodies(self) -> dict[str, tuple[Step, ...]]:
        return {"checkpoint": self.steps}

    def is_idle(self, program: Program) -> bool:
        return not self.results(program)

    def constructs(self, inside: Inside) -> Iterable[str]:
        nested = "checkpoint" in inside
        return held(checkpoint=True, reentrant=self.reentrant, selective=self.selective, nested_checkpoint=nested)

    def replay(self, tracer: Tracer, program: Program) -> None:
        if self.is_idle(program):
            raise InvalidProgram("a checkpoint returns nothing")
        with tracer.region("checkpoint"):
            tracer.replay(self.steps, program)
        self.close(tracer)

    def close(self, tracer: Tracer) -> None:
        """What the tracer must know once the body has run."""
        if self.selective and (self.reentrant or any(map(_mutates, calls(self.steps)))):
            raise InvalidProgram("a selective checkpoint is not reentrant, and refuses writes to what it has kept")
        if self.reentrant and _sets_hook(self.steps):
            raise InvalidProgram("a reentrant checkpoint first runs without gradients, and so takes no hook")
        args = [tracer.values[name] for name in arguments(self) if name not in tracer.buffers]
        for arg in args:
            arg.memory.frozen = True
        differentiable = tracer.grad_enabled and any(arg.tensor.requires_grad for arg in args)
        for name in set(defined(self.steps)).intersection(tracer.visible):
            value = tracer.values[name]
            tracer.hand_out(value)
            if self.reentrant:
                # The reentrant form is a Function: views that it returns are read-only, and all results need a
                # gradient. Compiled, it is not, so a result that would need none by itself cannot be returned.
                value.memory.frozen |= value.parent is not None or value.base is not None
                value.hookable = False
                if differentiable and not value.has_history:
                    tracer.visible.remove(name)

    def torch(self, writer: TorchWriter) -> list[str]:
        name, results = writer.numbered("block"), ", ".join(self.results(writer.program))
        # A checkpoint saves its arguments, and a saved buffer could not be updated.
        args, options = writer.plain_arguments(self), f"use_reentrant={self.reentrant}"
        if self.selective:
            writer.definitions[self.policy] = _POLICY.format(name=self.policy, saves=_SAVES[self.policy])
            options += f", context_fn={self.policy}"
        return [
            *function(name, args, [*writer.lines(self.steps), f"return {results}"]),
            "",
            f"{results} = checkpoint({', '.join([name, *args, options])})",
        ]

    def jax(self, writer: JaxWriter) -> list[str]:
        return writer.lines(self.steps)

    def simplified(self, program: Program, facts: Facts) -> Iterable[Program]:
        return [swap(program, self, Checkpoint(self.steps))]

    def complexity(self) -> int:
        return self.reentrant + self.selective


def _sets_hook(steps: Iterable[Step]) -> bool:
    return any(OPS[call.op].kind == "hook" for call in calls(steps))


def _mutates(call: Call) -> bool:
    op = OPS[call.op]
    return op.kind in ("write", "tally") or op.consumes or FAMILY_OF[op.name] == "random"


def _generate(builder: Builder, percent_more: int = 70) -> list[Step]:
    swarm = builder.swarm
    if "checkpoint" in builder.tracer.inside and not swarm.wants("nested_checkpoint"):
        return []
    builder.begin_region("checkpoint")
    selective = swarm.wants("selective")
    reentrant = not selective and swarm.wants("reentrant")
    policy = builder.choices.one_of(list(_SAVES)) if selective else "save_nothing"
    with builder.tracer.region("checkpoint"), swarm.without(_MUTATING if selective else ["hook"] if reentrant else ()):
        steps = builder.body(percent_more)
        if not set(defined(steps)) & set(builder.pool.unread):
            steps += builder.scaled(builder.candidates()[-1])
    checkpoint = Checkpoint(tuple(steps), reentrant, policy)
    checkpoint.close(builder.tracer)
    return [checkpoint]


def _as_whole_model(builder: Builder) -> None:
    builder.steps += _generate(builder, builder.percent_more)
    builder.has_body = True


def _shows_what_it_saves(program: Program, _: Facts) -> bool:
    steps = model_steps(program)
    is_one = [type(step) for step in steps] == [Checkpoint]
    # Dynamo may leave a checkpoint that sets a hook to eager.
    return is_one and "outer_saved_hooks" in program.schedule.actions and not _sets_hook(steps)


def without_checkpoints(program: Program) -> Program | None:
    """The same model with nothing recomputed. None if nothing was."""
    plain = with_actions(program, set(program.schedule.actions) - {"outer_checkpoint"})
    while checkpoint := next((step for step, _ in walk(plain.steps) if isinstance(step, Checkpoint)), None):
        plain = swap(plain, checkpoint, *checkpoint.steps)
    return plain if plain != program else None


def _each_with(program: Program, **fields: object) -> list[Program]:
    checkpoints = (step for step, _ in walk(program.steps) if isinstance(step, Checkpoint))
    return [swap(program, step, replace(step, **fields)) for step in checkpoints]


CONSTRUCTS = [
    Region(
        "checkpoint",
        "Around some steps",
        properties=["common"],
        phrase="checkpoint",
        weight=24,
        generate=_generate,
        forms=[lambda body: Checkpoint(body.steps) if body.steps else None],
        imports=[IMPORT_CHECKPOINT],
    ),
    Construct(
        "reentrant",
        "`use_reentrant=True`",
        variant_of="checkpoint",
        percent=35,
        departures=lambda program: _each_with(program, reentrant=True),
        conflicts={"only eager hands on cotangents of its own making": ["unmaterialized", "op:by_contiguity"]},
    ),
    Construct(
        "selective",
        "With a policy that saves the products, or all else",
        variant_of="checkpoint",
        percent=20,
        departures_per_value=len(_SAVES),
        departures=lambda program: [each for policy in _SAVES for each in _each_with(program, policy=policy)],
        imports=["from torch.utils.checkpoint import CheckpointPolicy, create_selective_checkpoint_contexts"],
    ),
    Construct("nested_checkpoint", "Inside another", variant_of="checkpoint", percent=100),
    Construct(
        "recompute",
        "A model that is one checkpoint, called under hooks that show what it saves",
        properties=["incidental", "adds_observation"],
        variant_of="checkpoint",
        rate=6,
        needs=["outer_saved_hooks"],
        # Without a checkpoint the partitioner recomputes most other ops anyway.
        companions=["matmul"],
        before_body=_as_whole_model,
        present=_shows_what_it_saves,
        conflicts={
            "the partitioner saves what it gives by design": [
                "selective",
                "random",
                "effect",
                "custom_op",
                "collective",
            ],
            "the region does not compile whole": ["graph_break", "saved_hooks", "data_dependent"],
        },
    ),
]
