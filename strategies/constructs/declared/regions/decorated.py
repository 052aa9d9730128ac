"""Functions that are marked for Dynamo. In JAX each is only its steps."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from ....ir.facts import InvalidProgram
from ....ir.program import Program
from ....ir.steps import Inside, Node, Step, Wrapper, defined
from ...construct import Body, Names, Region, features_of_steps

if TYPE_CHECKING:
    from .....oracles.render.jax_model import JaxWriter
    from .....oracles.render.torch_model import TorchWriter
    from ....generate.builder import Builder
    from ....tracing.tracer import Tracer

Decorator = Literal["allow_in_graph", "disable"]
# Dynamo does not look inside, so nothing there can rely on it; and it takes only tensors and numbers.
_NOT_INSIDE: dict[Decorator, Names] = {
    "allow_in_graph": [
        *("hook", "module_hook", "module", "moduleinfo", "graph_break", "disable", "saved_hooks", "metadata"),
        *("cond", "scan", "while_loop", "map", "nested_compile_region", "associative_scan", "flex_attention"),
        *("data_dependent", "global_read", "checkpoint"),
    ],
    "disable": [],
}


class Decorated(Node, Wrapper, frozen=True, tag="decorated", tag_field="step"):
    """Takes the values that its steps read from outside, which it may write, and returns those that are read after."""

    decorator: Decorator
    steps: tuple[Step, ...]

    def bodies(self) -> dict[str, tuple[Step, ...]]:
        return {self.decorator: self.steps}

    def constructs(self, inside: Inside) -> Iterable[str]:
        return [self.decorator]

    def replay(self, tracer: Tracer, program: Program) -> None:
        if self.is_idle(program):
            raise InvalidProgram(f"{self.decorator} has no steps")
        if refused := features_of_steps(self.steps).intersection(_NOT_INSIDE[self.decorator]):
            raise InvalidProgram(f"{self.decorator} cannot hold {min(refused)}")
        with tracer.block(self.decorator):
            tracer.replay(self.steps, program)

    def torch(self, writer: TorchWriter) -> list[str]:
        args, results = writer.all_arguments(self), ", ".join(self.results(writer.program))
        body = [*writer.lines(self.steps), *([f"return {results}"] if results else [])]
        name = writer.decorated(f"torch.compiler.{self.decorator}", "marked", args, body)
        return [f"{results}{' = ' * bool(results)}{name}({', '.join(args)})"]

    def jax(self, writer: JaxWriter) -> list[str]:
        return writer.lines(self.steps)


def _region(name: Decorator, doc: str, **more: Any) -> Region:
    def generate(builder: Builder) -> list[Step]:
        builder.begin_region(name)
        with builder.tracer.block(name), builder.swarm.without(_NOT_INSIDE[name]):
            steps = builder.body(60)
            if not defined(steps):
                steps += builder.scaled(builder.candidates()[-1])
        return [Decorated(name, tuple(steps))]

    def form(body: Body) -> Decorated | None:
        return Decorated(name, body.steps) if body.steps else None

    doc, phrase = f"`torch.compiler.{name}`: {doc}", f"torch.compiler.{name}"
    return Region(name, doc, phrase=phrase, rate=3, weight=0, generate=generate, forms=[form], **more)


CONSTRUCTS = [
    _region("allow_in_graph", "only AOTAutograd traces it", companions=["function", "write"]),
    _region(
        "disable",
        "it runs eagerly, between two graphs",
        companions=["view", "write"],
        conflicts={"the region does not compile whole": ["recompute"]},
    ),
]
