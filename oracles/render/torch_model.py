"""A program's model as PyTorch source. The text that is tested is the text in the repro."""

from collections.abc import Iterable, Sequence

from ...strategies.constructs.construct import With
from ...strategies.constructs.registry import CONSTRUCTS, actions, backward_pass, held_by, of_kind
from ...strategies.ir.program import Program, model_steps
from ...strategies.ir.steps import Block, Call, Step, arguments, calls, reads
from ...strategies.ir.text import blocks, function, indented, numbering
from ...strategies.ops import OPS
from ...strategies.ops.op import spell
from ...strategies.tracing.validate import trace
from .caller import Caller
from .modules import module_name, modules, passed, without_state

# The names that the spelling of any op may use.
_OP_IMPORTS = ("import torch", "import torch.nn.functional as F")
ALL_IMPORTS = "\n".join([*_OP_IMPORTS, *(line for construct in CONSTRUCTS.values() for line in construct.imports)])


def imports(*programs: Program) -> list[str]:
    """The import statements that their ops and constructs declare."""
    return [*_OP_IMPORTS, *(line for each in programs for held in held_by(each, trace(each)) for line in held.imports)]


def preludes(*programs: Program) -> list[str]:
    """Custom ops and the like. A process may define each only once."""
    of_ops = [text for program in programs for call in calls(program.steps) for text in OPS[call.op].torch_prelude]
    held = [construct for program in programs for construct in held_by(program, trace(program))]
    others = [text for construct in held for text in (*construct.process_preludes, construct.prelude)]
    return list(dict.fromkeys(filter(None, [*of_ops, *others])))


def model_source(program: Program, prefix: str = "") -> str:
    """Defines `model`. With a prefix, several programs can share a script."""
    writer, parameters = TorchWriter(program, prefix), passed(program)
    outputs, decoding = encoded(program, program.outputs, parameters)
    body = [*decoding, *writer.lines(model_steps(program)), f"return {', '.join(outputs)}"]
    if not (in_model := backward_pass(program).in_model):
        return blocks(*writer.definitions.values(), function(f"{prefix}model", parameters, body))
    caller = Caller(program, trace(program), {}).with_named_cotangents()
    training = in_model(caller, f"{', '.join(caller.outputs)} = {prefix}forward({', '.join(parameters)})")
    return blocks(
        *writer.definitions.values(),
        function(f"{prefix}forward", parameters, body),
        function(f"{prefix}model", [*parameters, *caller.cotangents.values()], training),
    )


def encoded(program: Program, sent: Sequence[str], received: Sequence[str]) -> tuple[list[str], list[str]]:
    """For one side of the call: what it sends in the place of these, and the lines that turn back what it receives."""
    if not (encoding := next((action.encoding for action in actions(program) if action.encoding), None)):
        return list(sent), []
    plain = {*modules(program), *(spec.name for spec in program.inputs if not spec.is_operand)}
    encode, decode = encoding
    decoding = [f"{name} = {decode}({name})" for name in received if name not in plain]
    return [name if name in plain else f"{encode}({name})" for name in sent], decoding


def call_lines(call: Call, **more: str) -> list[str]:
    text = spell(OPS[call.op].torch, call.args, call.options, **more)
    return (f"{call.out} = {text}" if call.out else text).splitlines()


class TorchWriter:
    """What a step is handed to write itself with."""

    def __init__(self, program: Program, prefix: str) -> None:
        self.program, self.prefix = program, prefix
        # What must stand before the model, by name.
        self.definitions: dict[str, str] = {}
        self.numbered = numbering()

    def lines(self, steps: Iterable[Step]) -> list[str]:
        return [line for step in steps for line in step.torch(self)]

    def call(self, call: Call) -> list[str]:
        return call_lines(call, module=module_name(self.program, call)) if OPS[call.op].module else call_lines(call)

    def block(self, block: Block) -> list[str]:
        context = next(each.context for each in of_kind(With) if each.name == block.kind)
        return [f"with {context}:", *indented(self.lines(block.steps))]

    def plain_arguments(self, step: Step) -> list[str]:
        """Without buffers and modules' state, which a nested function reaches by their names."""
        buffers = {spec.name for spec in self.program.inputs if spec.role == "buffer"}
        return without_state([arg for arg in arguments(step) if arg not in buffers], calls([step]), reads([step]))

    def all_arguments(self, step: Step) -> list[str]:
        """For a function that stands before the model, and so is passed buffers and modules too."""
        within = calls([step])
        used = [module_name(self.program, call) for call in within if OPS[call.op].module]
        return [*without_state(arguments(step), within, reads([step])), *dict.fromkeys(used)]

    def decorated(self, decorator: str, stem: str, parameters: Sequence[str], body: Sequence[str]) -> str:
        """Defines such a function, and returns its name."""
        name = self.prefix + self.numbered(stem)
        self.definitions[name] = "\n".join([f"@{decorator}", *function(name, parameters, body)])
        return name
