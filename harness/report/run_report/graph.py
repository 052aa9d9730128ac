"""Lays a small program out as a graph: a row for each step, regions as frames, and a colour for each shared memory."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ....strategies.constructs.declared.regions.function import Function
from ....strategies.ir.program import Program, count_steps
from ....strategies.ir.steps import Call, Step
from ....strategies.ops import OPS

MAX_STEPS = 24
_ROW, _INDENT, _GAP = 32, 12, 8
_REGIONS = {
    "forward": "Function: forward",
    "backward": "Function: backward",
    "before": "caller, before the call",
    "after": "caller, after the call",
}


@dataclass
class Box:
    label: str
    x: int
    y: int
    # The value that it makes, or writes.
    value: str | None
    role: str
    colour: int | None = None


@dataclass
class Frame:
    label: str
    x: int
    top: int
    bottom: int = 0


@dataclass
class Drawing:
    boxes: list[Box] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    edges: list[tuple[Box, Box]] = field(default_factory=list)
    height: int = _GAP


class _Layout:
    def __init__(self) -> None:
        self.drawing = Drawing()
        self._latest: dict[str, Box] = {}
        self.owner: dict[str, str] = {}

    def box(self, label: str, depth: int, value: str | None, reads: Iterable[str], role: str = "step") -> None:
        box = Box(label, depth * _INDENT, self.drawing.height, value, role)
        self.drawing.boxes.append(box)
        self.drawing.edges += [(self._latest[name], box) for name in dict.fromkeys(reads) if name in self._latest]
        self.drawing.height += _ROW
        if value:
            self._latest[value] = box
            self.owner.setdefault(value, value)

    def steps(self, steps: Iterable[Step], depth: int) -> None:
        for step in steps:
            if isinstance(step, Call):
                self._call(step, depth)
            for region, body in step.bodies().items():
                frame = Frame(_REGIONS.get(region, region), depth * _INDENT, self.drawing.height)
                self.drawing.frames.append(frame)
                self.drawing.height += 20
                if isinstance(step, Function):
                    self._half_of_function(step, region == "forward", depth + 1)
                else:
                    self.steps(body, depth + 1)
                frame.bottom = self.drawing.height
                self.drawing.height += _GAP
            for name in () if isinstance(step, Call | Function) else step.returns():
                self.box(f"{name} = {type(step).__name__.lower()}(...)", depth, name, step.mentions())

    def _call(self, call: Call, depth: int) -> None:
        kind = OPS[call.op].kind if call.op in OPS else "pure"
        text = f"{call.op}({', '.join(call.args)})"
        if call.out is None:
            written = "".join(call.args[:1]) if kind == "write" else None
            self.box(text, depth, written, call.args, "write" if written else "step")
            return
        if kind == "view" and call.args:
            self.owner[call.out] = self.owner.get(call.args[0], call.args[0])
        self.box(f"{call.out} = {text}", depth, call.out, call.args)

    def _half_of_function(self, function: Function, forward: bool, depth: int) -> None:
        if forward:
            self.steps(function.forward, depth)
            for out, result in zip(function.outs, function.results, strict=False):
                self.owner[out] = self.owner.get(result, result)
                self.box(f"{out} = {result}", depth, out, [result])
            return
        for grad, out in zip(function.grads, function.outs, strict=False):
            self.box(f"{grad}: cotangent of {out}", depth, grad, [], "end")
        self.steps(function.backward, depth)
        for argument, gradient in function.gradients:
            self.box(f"gradient of {argument}: {gradient}", depth, None, [gradient], "end")


def draw(program: Program) -> Drawing | None:
    """None for a program that is too long to take in."""
    if count_steps(program) > MAX_STEPS:
        return None
    layout = _Layout()
    for spec in program.inputs:
        layout.box(f"{spec.name}: {spec.role} {list(spec.shape)}", 0, spec.name, [], "end")
    after = [step for step in program.steps if "after" in step.bodies()]
    layout.steps([step for step in program.steps if "after" not in step.bodies()], 0)
    layout.box(f"return {', '.join(program.outputs)}", 0, None, program.outputs, "end")
    layout.steps(after, 0)
    shared = [owner for owner, values in Counter(layout.owner.values()).items() if values > 1]
    for box in layout.drawing.boxes:
        if box.value and layout.owner[box.value] in shared:
            box.colour = shared.index(layout.owner[box.value])
    return layout.drawing
