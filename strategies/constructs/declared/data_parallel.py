"""Data parallelism around the compiled model, in a fake group of one process. It manages the parameters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ...ir.facts import Facts
from ...ir.program import Input, Program, dtypes, model_arguments
from ...ir.steps import calls
from ...ops import OPS
from ..construct import Action, Lines, Names
from .backward_passes import IN_MODEL_PASSES, OTHER_PASSES
from .families import SUBCLASSES
from .repeated_calls import WRAPPERS
from .subclasses import ONE_PROCESS

if TYPE_CHECKING:
    from ....oracles.render.caller import Caller

_HOLDER = """\
class Holder(torch.nn.Module):
    def __init__(self, model, weights):
        super().__init__()
        self.model, self.weights = model, torch.nn.ParameterDict(weights)

    def forward(self, *args):
        return self.model(*(self.weights.get(str(at), arg) for at, arg in enumerate(args)))"""

_SMALL_BUCKETS = """\
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook

# With a bucket for each parameter, Dynamo cuts the graph at each.
torch.distributed._DEFAULT_FIRST_BUCKET_BYTES = 1"""


def _weights(program: Program) -> list[Input]:
    of_modules = {name for call in calls(program.steps) if OPS[call.op].module for name in call.args[1:]}
    passed = set(model_arguments(program)) - of_modules
    return [spec for spec in program.inputs if spec.role == "parameter" and spec.name in passed]


def _places(caller: Caller) -> dict[str, str]:
    return {x.name: str(caller.arguments.index(x.name)) for x in _weights(caller.program)}


def _holder(caller: Caller) -> str:
    return f"Holder(model, {{{', '.join(f'{at!r}: {name}' for name, at in _places(caller).items())}}})"


def _sharded(caller: Caller) -> Lines:
    mesh = f"init_device_mesh({next(iter(_places(caller)))}.device.type, (1,))"
    return [
        f"wrapped = fully_shard({_holder(caller)}, mesh={mesh}, reshard_after_forward=True)",
        "shards = dict(wrapped.weights)",
    ]


def _gathered_gradients(caller: Caller) -> Lines:
    grads = {name: f"shards[{at!r}].grad" for name, at in _places(caller).items()}
    return [f"{name}.grad = None if {grad} is None else {grad}.to_local()" for name, grad in grads.items()]


def _rules(program: Program, facts: Facts, found: set[str]) -> Iterator[str]:
    weights = _weights(program)
    if not weights:
        yield "the model has no parameter to manage"
    if "fsdp" in found:
        if len(dtypes(program)) > 1 or any(not x.shape or x.transposed or x.layout != "dense" for x in weights):
            yield "FSDP takes contiguous parameters of one dtype, with a dimension to shard"
        if any(facts.lineage(out)[-1] == x.name for out in program.outputs for x in weights):
            yield "FSDP frees a parameter after the call, so no output may alias one"


_CONFLICTS: dict[str, Names] = {
    "it expects one backward pass into `.grad`": [*OTHER_PASSES, *IN_MODEL_PASSES, "reentrant"],
    "it has its own hooks, and its own copies of the tensors": ["hook", "input_write", "caller_write", "overwrite"],
    "it would not be passed a view of a parameter": ["aliased_inputs"],
    "it is not for a subclass, or for nothing": [*SUBCLASSES, "empty"],
    "it would be made anew for the same parameters": ["optimizer_step"],
    "the earlier call may have no parameter": ["new_requires_grad"],
    "the model has only one wrapper": ["outer_checkpoint"],
    "its graphs are cut apart": ["recompute", "fullgraph"],
}


def _wrapper(name: str, doc: str, conflicts: dict[str, Names], **more: Any) -> Action:
    return Action(
        name,
        doc,
        phrase=name.upper(),
        properties=["no_dispatch_mode"],
        rate=2,
        group=WRAPPERS,
        companions=["matmul", "no_compiled_autograd"],
        first_input=lambda _, spec: replace(spec, role="parameter", shape=spec.shape or (2,)),
        conflicts={**_CONFLICTS, **conflicts},
        rules=_rules,
        not_on_pipelines=["torchscript", "cudagraphs"],
        since_torch=(2, 11),
        prelude=_HOLDER,
        call="wrapped({})",
        **more,
    )


CONSTRUCTS = [
    _wrapper(
        "ddp",
        "`DistributedDataParallel`, with a bucket for each parameter, or under compiled autograd its Python reducer",
        {},
        process_preludes=[ONE_PROCESS, _SMALL_BUCKETS],
        before_call=lambda caller: [
            f"wrapped = torch.nn.parallel.DistributedDataParallel({_holder(caller)}, bucket_cap_mb=2**-19)",
            # The fake group's own all-reduce hands the C++ reducer no tensor back.
            "if not wrapped._use_python_reducer:",
            "    wrapped.register_comm_hook(None, noop_hook)",
        ],
        config={"_dynamo.config.optimize_ddp": '"python_reducer"'},
        configures="compiled_autograd",
    ),
    _wrapper(
        "fsdp",
        "FSDP2's `fully_shard`, which frees the parameters between the passes",
        {
            "the gradients are in its own parameters": ["existing_grad"],
            "it takes contiguous parameters": ["transposed", "strided", "offset", "channels_last", "batch_swapped"],
            "its parameters have one dtype and layout": ["mixed_dtypes", "new_strides"],
        },
        process_preludes=[ONE_PROCESS, "from torch.distributed.fsdp import fully_shard"],
        before_call=_sharded,
        after_backward=_gathered_gradients,
    ),
]
