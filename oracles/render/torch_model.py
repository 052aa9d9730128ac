"""A program's model as PyTorch source. The text that is tested is the text in the repro."""

import itertools
from collections.abc import Iterable

from ...strategies.constructs.subclasses import SUBCLASSES, subclass_of
from ...strategies.ir.program import (
    Block,
    Call,
    Checkpoint,
    Function,
    Program,
    Step,
    arguments,
    calls,
    checkpoint_results,
    model_steps,
    reads,
    saved_for_backward,
)
from ...strategies.ir.text import blocks, function, indented, tupled
from ...strategies.ops import OPS
from ...strategies.ops.op import spell
from ...strategies.tracing.validate import trace
from .caller import output_names, roots
from .modules import module_name, passed, without_state

_IMPORTS = {
    "contextvars.": "import contextvars",
    "ThreadPoolExecutor(": "from concurrent.futures import ThreadPoolExecutor",
    "torch.": "import torch",
    " F.": "import torch.nn.functional as F",
    " checkpoint(": "from torch.utils.checkpoint import checkpoint",
    "CheckpointPolicy.": "from torch.utils.checkpoint import CheckpointPolicy, create_selective_checkpoint_contexts",
}
ALL_IMPORTS = "\n".join(_IMPORTS.values())


_POLICY = """\
def {name}():
    def policy(ctx, op, *args, **kwargs):
        product = op in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default, torch.ops.aten.mul.Tensor)
        return CheckpointPolicy.MUST_SAVE if {saves} else CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)"""
_SAVES = {"save_products": "product", "save_the_rest": "not product"}
_CONTEXTS = {
    "no_grad": "torch.no_grad()",
    "saved_hooks": "torch.autograd.graph.saved_tensors_hooks(lambda t: [t.detach()], lambda packed: packed[0])",
}


def imports(source: str) -> list[str]:
    return [line for use, line in _IMPORTS.items() if use in source]


def preludes(*programs: Program) -> list[str]:
    """Custom ops and the like. A process may define each only once."""
    steps = [step for program in programs for step in program.steps]
    wrappers = [SUBCLASSES[name].prelude for name in filter(None, map(subclass_of, programs))]
    return list(dict.fromkeys([*(text for call in calls(steps) for text in OPS[call.op].torch_prelude), *wrappers]))


def model_source(program: Program, prefix: str = "") -> str:
    """Defines `model`. With a prefix, several programs can share a script."""
    writer = _Writer(program, prefix)
    body = [*writer.lines(model_steps(program)), f"return {', '.join(program.outputs)}"]
    parameters = passed(program)
    if not program.schedule.backward_is_in_model:
        return blocks(*writer.definitions(), function(f"{prefix}model", parameters, body))
    cotangents = [f"{root}_cotangent" for root in roots(program, trace(program))]
    training = _with_backward(program, f"{prefix}forward({', '.join(parameters)})")
    return blocks(
        *writer.definitions(),
        function(f"{prefix}forward", parameters, body),
        function(f"{prefix}model", [*parameters, *cotangents], training),
    )


def call_lines(call: Call, **more: str) -> list[str]:
    text = spell(OPS[call.op].torch, call.args, call.options | more)
    return (f"{call.out} = {text}" if call.out else text).splitlines()


def loss(cotangents: dict[str, str]) -> str:
    return " + ".join(f"({root} * {cotangent}).sum()" for root, cotangent in cotangents.items())


def _with_backward(program: Program, call: str) -> list[str]:
    """The body of a model that differentiates itself."""
    outs, parameters = output_names(program), passed(program)
    total = loss({root: f"{root}_cotangent" for root in roots(program, trace(program))})
    call = f"{', '.join(outs)} = {call}"
    if not program.schedule.is_functional:
        return [call, f"({total}).backward()", f"return {', '.join(f'{out}.detach()' for out in outs)}"]
    wanted = tuple(parameters.index(spec.name) for spec in program.inputs if spec.requires_grad)
    transformed, args = f"torch.func.grad(loss, {wanted}, has_aux=True)", ", ".join(parameters)
    results = "*outs, *grads"
    if "vmap" in program.schedule.actions:
        transformed = f"torch.func.vmap({transformed})"
        args, results = ", ".join(f"torch.stack([{x}, -{x}])" for x in parameters), "[t[0] for t in (*outs, *grads)]"
    return [
        *function("loss", parameters, [call, f"return {total}, [{', '.join(outs)}]"]),
        "",
        f"grads, outs = {transformed}({args})",
        f"return {results}",
    ]


class _Writer:
    def __init__(self, program: Program, prefix: str) -> None:
        self.program = program
        self.classes: list[list[str]] = []
        self._policies: dict[str, str] = {}
        self._class_prefix = prefix.title().replace("_", "")
        self._blocks = itertools.count(1)
        self._buffers = {spec.name for spec in program.inputs if spec.role == "buffer"}

    def definitions(self) -> list[str | list[str]]:
        return [*self._policies.values(), *self.classes]

    def lines(self, steps: Iterable[Step]) -> list[str]:
        lines: list[str] = []
        for step in steps:
            match step:
                case Call() if OPS[step.op].module:
                    lines += call_lines(step, module=module_name(self.program, step))
                case Call():
                    lines += call_lines(step)
                case Block():
                    lines += [f"with {_CONTEXTS[step.kind]}:", *indented(self.lines(step.steps))]
                case Checkpoint():
                    lines += self._checkpoint(step)
                case Function():
                    outs = [*step.outs, *["_"] * ("non_tensor_output" in step.styles)]
                    lines.append(f"{', '.join(outs)} = {self._define(step)}.apply({', '.join(arguments(step))})")
        return lines

    def _checkpoint(self, step: Checkpoint) -> list[str]:
        name = f"block{next(self._blocks)}"
        # A checkpoint saves its arguments, and a saved buffer could not be updated.
        args = [arg for arg in arguments(step) if arg not in self._buffers]
        args = without_state(args, calls(step.steps), reads(step.steps))
        results = ", ".join(checkpoint_results(self.program, step))
        selective = ""
        if saves := _SAVES.get(step.policy):
            self._policies[step.policy] = _POLICY.format(name=step.policy, saves=saves)
            selective = f", context_fn={step.policy}"
        return [
            *function(name, args, [*self.lines(step.steps), f"return {results}"]),
            "",
            f"{results} = checkpoint({', '.join([name, *args])}, use_reentrant={step.reentrant}{selective})",
        ]

    def _define(self, step: Function) -> str:
        args, saved = arguments(step), saved_for_backward(step)
        if step.stash:
            keep = [f"ctx.{name} = {name}" for name in saved]
            fetch = [f"{name} = ctx.{name}" for name in saved]
        else:
            keep = [f"ctx.save_for_backward({', '.join(saved)})"] if saved else []
            fetch = [f"{tupled(saved)} = ctx.saved_tensors"] if saved else []
        if "non_differentiable" in step.styles:
            keep.append(f"ctx.mark_non_differentiable({step.results[-1]})")
        if "unmaterialized" in step.styles:
            keep.append("ctx.set_materialize_grads(False)")
            missing = " or ".join(f"{grad} is None" for grad in step.grads)
            fetch = [f"if {missing}:", f"    return {', '.join('None' for _ in args)}", *fetch]
        gradients = dict(step.gradients)
        if "needs_input_grad" in step.styles:
            gradients = {a: f"{g} if ctx.needs_input_grad[{args.index(a)}] else None" for a, g in gradients.items()}
        extra = "non_tensor_output" in step.styles
        forward, returned = self.lines(step.forward), f"return {', '.join([*step.results, *['7'] * extra])}"
        backward = [*fetch, *self.lines(step.backward), f"return {', '.join(gradients.get(a, 'None') for a in args)}"]
        if "setup_context" in step.styles:
            unpack = [f"{tupled(args)} = inputs", f"{', '.join([*step.results, *['_'] * extra])} = output"]
            methods = [
                function("forward", args, [*forward, returned]),
                function("setup_context", ["ctx", "inputs", "output"], [*unpack, *keep] if keep else ["pass"]),
            ]
        else:
            methods = [function("forward", ["ctx", *args], [*forward, *keep, returned])]
        methods.append(function("backward", ["ctx", *step.grads, *["_"] * extra], backward))
        body = [line for method in methods for line in ("", "@staticmethod", *method)]
        body = ["generate_vmap_rule = True", *body] if "vmap" in self.program.schedule.actions else body[1:]
        name = f"{self._class_prefix}Custom{len(self.classes) + 1}"
        self.classes.append([f"class {name}(torch.autograd.Function):", *indented(body)])
        return name
