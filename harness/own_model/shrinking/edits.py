"""Smaller and plainer graphs. They are only candidates: eager may refuse them, and the difference may be gone."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from ..calls import Contexts
from .graph import CALLER, NAME, Graph, Input, NoLiteral, Op, literal

Values = Mapping[str, Any]
# A size up to this stays.
_SMALL = 4


def _renamed(graph: Graph, names: Mapping[str, str]) -> Graph:
    """A new name may be a literal."""

    def new(name: str) -> str:
        return names.get(name, name)

    computed = {name for op in graph.steps for name in op.results}
    return replace(
        graph,
        ops=tuple(replace(op, code=NAME.sub(lambda match: new(match[0]), op.code)) for op in graph.ops),
        outputs=tuple(filter(NAME.fullmatch, map(new, graph.outputs))),
        cotangents={new(root): name for root, name in graph.cotangents.items() if new(root) in (root, *computed)},
        actions=tuple(action._replace(tensor=new(action.tensor)) for action in graph.actions),
    )


def _free_name(graph: Graph, stem: str) -> Iterator[str]:
    taken = {*graph.inputs, *(name for op in graph.ops for name in op.results)}
    last = max((int(name[1:]) for name in taken), default=0)
    yield from (f"{stem}{last + step}" for step in range(1, 10**6))


def pruned(graph: Graph) -> Graph:
    """Without what no output, write or hook needs."""
    needed, ops = set(graph.outputs), []
    for op in reversed(graph.ops):
        if not op.results or needed & set(op.results) or _has_effect(op):
            needed |= set(op.uses)
            ops.insert(0, op)
    graph = replace(graph, ops=tuple(ops))
    visible = {*graph.outputs, *graph.parameters}
    cotangents = {root: name for root, name in graph.cotangents.items() if root in visible}
    needed |= set(cotangents.values())
    inputs = {name: each for name, each in graph.inputs.items() if name in needed}
    actions = tuple(action for action in graph.actions if action.tensor in visible)
    return replace(graph, inputs=inputs, cotangents=cotangents, actions=actions)


def _has_effect(op: Op) -> bool:
    return bool(re.search(r"torch\.rand|inplace=True|\w_\(|out=|torch\.ops\.(?!aten|higher)", op.code))


def with_cotangents(graph: Graph, values: Values, roots: Collection[str] = ()) -> Graph:
    """Each of its own that still fits, and made-up ones for the others and for `roots`."""
    inputs, cotangents, names = dict(graph.inputs), {}, _free_name(graph, "g")
    for root in dict.fromkeys([*graph.cotangents, *roots]):
        if not (isinstance(value := values.get(root), Input) and (value.requires_grad or root in graph.parameters)):
            continue
        cotangents[root] = name = graph.cotangents.get(root) or next(names)
        if name not in inputs or _form(inputs[name]) != _form(value):
            inputs[name] = Input(value.values, made_by="randn")
    return pruned(replace(graph, inputs=inputs, cotangents=cotangents))


def _form(value: Any) -> object:
    return (value.values.shape, value.values.dtype) if isinstance(value, Input) else None


def without(graph: Graph, values: Values, removed: Collection[int]) -> Iterator[Graph]:
    """Without the ops at these positions. What they gave is first taken from their operands, and then made an input."""
    gone = [op for position, op in enumerate(graph.ops) if position in removed]
    rest = replace(graph, ops=tuple(op for position, op in enumerate(graph.ops) if position not in removed))
    made = [name for op in gone for name in op.results]
    used = {name for op in rest.ops for name in op.uses}
    operands = [name for op in gone for name in op.uses if name not in made]
    stand_ins = {}
    for name in (name for name in made if name in used or name in graph.outputs):
        alike = [each for each in operands if _form(values[name]) and _form(values[each]) == _form(values[name])]
        # One that has a history comes first, and then one that an op has made.
        alike.sort(key=lambda each: (values[each].requires_grad != values[name].requires_grad, each in graph.inputs))
        stand_ins |= {name: alike[0]} if alike else {}
    for names in [stand_ins, {}] if stand_ins else [{}]:
        try:
            yield from _cut(_renamed(rest, names), values, made, operands)
        except NoLiteral:
            continue


def _cut(rest: Graph, values: Values, made: list[str], operands: list[str]) -> Iterator[Graph]:
    used, fresh = {name for op in rest.ops for name in op.uses}, _free_name(rest, "x")
    computed = {name for op in rest.steps for name in op.results}
    loose = [name for name in dict.fromkeys(operands) if name in computed and name not in used and _form(values[name])]
    outputs = [name for name in rest.outputs if name not in made and name in computed]
    loose = [name for name in loose if name not in outputs]
    rest = replace(rest, outputs=(*outputs, *loose))
    needed = [name for name in made if name in used]
    names = {name: next(fresh) if _form(values[name]) else literal(values[name]) for name in needed}
    inputs = {names[name]: values[name] for name in needed if _form(values[name])}
    cut = _renamed(replace(rest, inputs={**rest.inputs, **inputs}), names)
    yield with_cotangents(cut, values, loose)
    # A leaf that needs a gradient cannot be written.
    written = {name for name, each in inputs.items() if each.requires_grad}
    if written and any(not op.results or _has_effect(op) or "Function" in op.code for op in cut.ops):
        copies = dict(zip(sorted(written), _free_name(cut, "t"), strict=False))
        cut = _renamed(cut, copies)
        before = tuple(Op((copy,), f"{name}.clone()", blocks=(CALLER,)) for name, copy in copies.items())
        yield with_cotangents(replace(cut, ops=(*before, *cut.ops)), values, loose)


def fewer_outputs(graph: Graph) -> Iterator[Graph]:
    outputs = graph.outputs
    choices = [(name,) for name in outputs] if len(outputs) > 2 else []
    choices += [outputs[:position] + outputs[position + 1 :] for position in range(len(outputs))]
    yield from (pruned(replace(graph, outputs=each)) for each in choices)


def plainer(graph: Graph) -> Iterator[Graph]:
    """Each lacks gradients, or one block, action or context, or has a plainer dtype."""
    constants = {name: replace(each, requires_grad=False) for name, each in graph.inputs.items()}
    yield pruned(replace(graph, inputs=constants, cotangents={}))
    yield pruned(replace(graph, cotangents={}))
    for block in dict.fromkeys(block for op in graph.steps for block in op.blocks):
        ops = tuple(replace(op, blocks=tuple(each for each in op.blocks if each != block)) for op in graph.ops)
        yield replace(graph, ops=ops)
    for action in graph.actions:
        yield replace(graph, actions=tuple(each for each in graph.actions if each != action))
    floats = {name: each for name, each in graph.inputs.items() if each.values.is_floating_point()}
    single = {name: replace(each, values=each.values.float()) for name, each in floats.items()}
    yield replace(graph, inputs={**graph.inputs, **single}, contexts=Contexts(graph.contexts.grad))
    yield replace(graph, contexts=Contexts(graph.contexts.grad))


def smaller_sizes(graph: Graph) -> Iterator[Graph]:
    """A size changes wherever it stands, in a shape or in an op."""
    sizes = sorted({size for each in graph.inputs.values() for size in each.values.shape if size > _SMALL})
    if len(sizes) > 1:
        yield _resized(graph, {size: 2 + position for position, size in enumerate(sizes)})
    for size in reversed(sizes):
        yield from (
            _resized(graph, {size: small}) for small in dict.fromkeys([2 + size % 2, 8 + size % 8]) if small < size
        )


def _resized(graph: Graph, sizes: dict[int, int]) -> Graph:
    def smaller(each: Input) -> Input:
        values = each.values[tuple(slice(sizes.get(size)) for size in each.values.shape)]
        if values.dtype == torch.int64 and values.numel():
            # They may index a dimension that has shrunk.
            values = values % min((new for old, new in sizes.items() if old > values.max()), default=2**62)
        return replace(each, values=values.contiguous())

    def shorter(op: Op) -> Op:
        return replace(op, code=re.sub(r"(?<![\w.])\d+(?![\w.])", lambda n: str(sizes.get(int(n[0]), n[0])), op.code))

    inputs = {name: smaller(each) for name, each in graph.inputs.items()}
    return replace(graph, inputs=inputs, ops=tuple(map(shorter, graph.ops)))


def made_up(graph: Graph) -> Iterator[Graph]:
    """With random numbers for all of the user's own, and then for each tensor of them."""
    own = [name for name, each in graph.inputs.items() if not each.made_by]
    for names in ([own] if len(own) > 1 else []) + [[name] for name in own]:
        yield replace(graph, inputs={**graph.inputs, **{name: _made_up(graph.inputs[name]) for name in names}})


def _made_up(each: Input) -> Input:
    values = each.values
    if values.numel() and bool((values == 0).all()) and not each.requires_grad:
        return replace(each, made_by="zeros")
    if values.dtype == torch.bool and bool(values.all()):
        return replace(each, made_by="ones")
    if values.is_floating_point():
        return replace(each, made_by="rand" if values.numel() > 1 and bool((values >= 0).all()) else "randn")
    return replace(each, made_by="randn" if values.is_complex() else "randint")
