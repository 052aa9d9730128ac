"""Runs one call and its backward pass, with the observations that a generated program gets."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from ...oracles.judge.observations import OUTPUT_STRIDES
from ...oracles.judge.verdict import Kind
from ..under_test.torch_internals import without_tf32
from . import internals
from .calls import RETAIN, Backward, Call
from .copying import is_plain, memory_of
from .reach import Reach, results_in, tensors_in
from .snapshot import MODEL, Live

Value = torch.Tensor | list[torch.Tensor] | list[int] | bool | None
Compiler = Callable[[Any], Callable[..., Any]]

AFTER_CALL, AFTER_BACKWARD = " after the call", " after backward"


class Place(NamedTuple):
    """How a script gets at an observed value."""

    # An expression, with a gap for each tensor.
    template: str
    tensors: tuple[str, ...]
    after_backward: bool


class Seen(NamedTuple):
    kind: Kind
    value: Value
    place: Place
    quality: str = ""
    unsettled: str = ""


@dataclass
class Run:
    # Causes come before their consequences, and eager's gradients in the order of its backward pass.
    seen: dict[str, Seen] = field(default_factory=dict)
    # The names of the results that could be differentiated.
    roots: list[str] = field(default_factory=list)
    roots_without_history: list[str] = field(default_factory=list)
    # By the name of each that was.
    cotangents: dict[str, torch.Tensor] = field(default_factory=dict)
    # How many compiled graphs the call ran.
    graphs: int = 0
    # After the call, the further places that hold a tensor which is observed under another name.
    second_names: set[str] = field(default_factory=set)


def observe(call: Call, backward: Backward, compiler: Compiler | None = None, mode: Any = None) -> Run:
    contexts = call.contexts.of(call.variant)
    stance = contextlib.nullcontext() if compiler else internals.all_in_eager()
    with contexts.in_both_passes(), without_tf32(), stance, call.snapshot.restored(call.variant) as live:
        for module in call.snapshot.modules.values():
            internals.forget_compile(module)
        observer = _Observer(call, live, mode or contextlib.nullcontext())
        if compiler is None:
            observer.note_order()
        model = compiler(live.roots[MODEL]) if compiler else live.roots[MODEL]
        if call.use.checkpointed:
            model = functools.partial(_checkpointed, model)
        result = observer.forward(model)
        if compiler and (later := call.use.later):
            with later.snapshot.restored(call.variant) as other, later.contexts.of(call.variant).in_forward():
                other.call(compiler(other.roots[MODEL]))
        observer.backward(result, backward)
        return observer.run


def _checkpointed(model: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return checkpoint(functools.partial(model, **kwargs), *args, use_reentrant=False)


class _Observer:
    def __init__(self, call: Call, live: Live, mode: Any) -> None:
        self._call, self._live, self._mode = call, live, mode
        self.run = Run()
        self._histories = {name: tensor.grad_fn for name, tensor in live.tensors.items()}
        self._lengths = {name: len(each) for name, each in call.snapshot.lists.items()}
        self._logged = len(live.roots.get("log") or ())
        self._order: dict[str, None] = {}
        # The latest values of each tensor. Most weights never change, and so need no copy.
        self._values = dict(call.snapshot.tensors)

    def note_order(self) -> None:
        def note(name: str, _: torch.Tensor) -> None:
            self._order.setdefault(name)

        for name, leaf in self._live.leaves.items():
            leaf.register_hook(functools.partial(note, name))

    def _see(self, name: str, kind: Kind, value: Value, place: Place, quality: str = "", unsettled: str = "") -> None:
        self.run.seen[name] = Seen(kind, value, place, quality, unsettled)

    def forward(self, model: Callable[..., Any]) -> Any:
        before = internals.graphs_run()
        with self._call.contexts.of(self._call.variant).in_forward(), self._mode:
            result = self._live.call(model)
        self.run.graphs = internals.graphs_run() - before
        for name, value in results_in("output", result).items():
            self._see(name, "output", _kept(value), Place("{}", (name,), False))
        for name, leaf in self._in_order(self._live.leaves):
            frozen = self._call.snapshot.tensors.get(name)
            earlier = frozen.grad if frozen is not None and frozen.is_leaf else None
            value = None if leaf.grad is None else _kept(leaf.grad, earlier)
            self._see(f"gradient of {name}{AFTER_CALL}", "gradient", value, Place("{}.grad", (name,), False))
        reach = Reach(self._live.roots)
        self.run.second_names = reach.second_names
        self._see_state(self._live.tensors | reach.tensors, False)
        outputs = tensors_in("output", result)
        for name, tensor in (outputs | self._live.tensors).items():
            place = Place("{}.requires_grad", (name,), False)
            self._see(f"{name}.requires_grad", "metadata", tensor.requires_grad, place, "requires_grad")
        return result

    def backward(self, result: Any, backward: Backward) -> None:
        outputs, live = tensors_in("output", result), self._live
        self._values |= {
            name: value for name in outputs if isinstance(value := self.run.seen[name].value, torch.Tensor)
        }
        retained = {}
        for line, name in self._call.use.actions:
            tensor = (live.tensors | outputs).get(name)
            # A lost `requires_grad` has been observed already.
            if tensor is not None and (tensor.requires_grad or ".mul_" in line):
                exec(line.format("tensor"), {"tensor": tensor})
                retained |= {name: tensor} if line == RETAIN else {}
        roots = self._roots(result, outputs)
        self.run.roots = list(roots)
        if roots := {name: root for name, root in roots.items() if backward.only in (None, name)}:
            self._differentiate(roots, retained, backward.transposed)
        self._see_state((live.tensors_now() if roots else live.tensors) | outputs, True)
        self._see_layout(outputs)

    def _roots(self, result: Any, outputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The caller goes on to use what the model has stored, such as a second loss, or given a new history."""
        if caller := self._live.roots.get("caller"):
            roots = tensors_in("loss", caller(result))
        else:
            returned = {id(tensor) for tensor in outputs.values()}
            held = (
                (n, t) for n, t in self._live.tensors_now().items() if id(t) not in returned or n in self._histories
            )
            roots = outputs | {name: t for name, t in held if t.grad_fn is not self._histories.get(name)}
        given = self._call.use.cotangents
        return {name: root for name, root in roots.items() if root.requires_grad and (given is None or name in given)}

    def _differentiate(
        self, roots: dict[str, torch.Tensor], retained: dict[str, torch.Tensor], transposed: bool
    ) -> None:
        given, own = self._call.use.cotangents or {}, {id(leaf) for leaf in self._live.leaves.values()}
        cotangents = [
            _cotangent(root, given.get(name), position, transposed)
            for position, (name, root) in enumerate(roots.items())
        ]
        self.run.roots_without_history = [name for name, root in roots.items() if root.is_leaf]
        self.run.cotangents = dict(zip(roots, cotangents, strict=True))
        outside = {self._call.snapshot.name_of_outside(t): t for t in _leaves(roots.values()) if id(t) not in own}
        leaves = self._live.leaves | outside
        self._order.clear()
        with _without_gradients(leaves.values()):
            with self._mode:
                # A view that was taken under no_grad requires a gradient, and yet cannot be a root.
                starts = [root.clone() if root.is_leaf else root for root in roots.values()]
                _backward(starts, cotangents, list(leaves.values()), self._call.use.create_graph)
            for name, tensor in [*retained.items(), *self._in_order(leaves)]:
                value = None if tensor.grad is None else tensor.grad.detach()
                self._see(f"gradient of {name}", "gradient", value, Place("{}.grad", (name,), True))
            for name, leaf in leaves.items():
                strides, place = _strides(leaf.grad), Place("{}.grad.stride()", (name,), True)
                self._see(f"strides of the gradient of {name}", "metadata", strides, place, "gradient strides")

    def _in_order(self, leaves: dict[str, torch.Tensor]) -> list[tuple[str, torch.Tensor]]:
        return [(name, leaves[name]) for name in {**self._order, **leaves}]

    def _see_state(self, tensors: dict[str, torch.Tensor], after_backward: bool) -> None:
        when = AFTER_BACKWARD if after_backward else AFTER_CALL
        for name, tensor in tensors.items():
            self._values[name] = _kept(tensor, self._values.get(name))
            self._see(name + when, "state", self._values[name], Place("{}", (name,), after_backward))
        if (log := self._live.roots.get("log")) is not None:
            entries = [_kept(entry) for entry in log[self._logged :]]
            self._see(f"the log{when}", "effect", entries, Place("{}", ("log",), after_backward))
        for name, each in self._call.snapshot.lists.items():
            # Only their number: they may be times, or anything else.
            added = [0] * max(0, len(each) - self._lengths[name])
            self._see(f"the entries of {name}{when}", "effect", added, Place("len({})", (name,), after_backward))

    def _see_layout(self, outputs: dict[str, torch.Tensor]) -> None:
        sharing: dict[int, list[str]] = {}
        for name, tensor in (self._live.tensors | outputs).items():
            if (memory := memory_of(tensor)) is None:
                continue
            for other in sharing.setdefault(memory, []) if name in outputs else ():
                place = Place(
                    "{}.untyped_storage().data_ptr() == {}.untyped_storage().data_ptr()", (name, other), False
                )
                quality = "output alias" if other in outputs else "input alias"
                self._see(f"whether {name} aliases {other}", "alias", True, place, quality)
            sharing.setdefault(memory, []).append(name)
        for name, tensor in outputs.items():
            place = Place("{}.stride()", (name,), False)
            self._see(f"strides of {name}", "metadata", _strides(tensor), place, "strides", OUTPUT_STRIDES)


def _kept(value: Any, earlier: torch.Tensor | None = None) -> torch.Tensor:
    """A copy, or else the earlier tensor that has the same numbers."""
    if not isinstance(value, torch.Tensor):
        return torch.as_tensor(value, dtype=torch.float64)
    return earlier if earlier is not None and _is_unchanged(value, earlier) else value.detach().clone()


def _is_unchanged(value: torch.Tensor, earlier: torch.Tensor) -> bool:
    is_alike = is_plain(value) and is_plain(earlier) and (earlier.device, earlier.shape) == (value.device, value.shape)
    if not is_alike or earlier.dtype.itemsize > value.dtype.itemsize:
        return False
    # A step that overflowed leaves NaN in the gradients that the next call finds.
    return value.equal(earlier) or bool(((value == earlier) | (value.isnan() & earlier.isnan())).all())


def _backward(roots: list[Any], cotangents: list[torch.Tensor], leaves: list[torch.Tensor], create_graph: bool) -> None:
    if create_graph and leaves:
        gradients = torch.autograd.grad(roots, leaves, cotangents, create_graph=True, allow_unused=True)
        again = [each for each in gradients if each is not None and each.requires_grad]
        roots, cotangents = [*roots, *again], [*cotangents, *(each.detach() for each in again)]
    torch.autograd.backward(roots, cotangents)


@contextlib.contextmanager
def _without_gradients(leaves: Iterable[torch.Tensor]) -> Iterator[None]:
    """What has accumulated before would dilute an error, and an outside leaf is the user's own."""
    before = [(leaf, leaf.grad) for leaf in leaves]
    try:
        for leaf, _ in before:
            leaf.grad = None
        yield
    finally:
        for leaf, grad in before:
            leaf.grad = grad


def _leaves(roots: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    nodes, queue = set(), [root.grad_fn for root in roots]
    while queue:
        if (node := queue.pop()) is not None and node not in nodes:
            nodes.add(node)
            queue += [following for following, _ in node.next_functions]
            if (leaf := getattr(node, "variable", None)) is not None:
                yield leaf


def _strides(tensor: torch.Tensor | None) -> list[int] | None:
    if tensor is None or not is_plain(tensor):
        return None
    return [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def _cotangent(result: torch.Tensor, given: torch.Tensor | None, position: int, transposed: bool) -> torch.Tensor:
    fits = given is not None and is_plain(given) and is_plain(result) and given.shape == result.shape
    # The first steps under a GradScaler overflow by design.
    if given is not None and fits and given.isfinite().all():
        # A copy with the same strides, even if they are those of an expanded tensor.
        flat = given.new_empty(0).set_(given.untyped_storage()).to(result.dtype, copy=True)
        return flat.as_strided(given.shape, given.stride(), given.storage_offset())
    if not is_plain(result):
        return torch.ones_like(result) * (position + 2)
    # Eighths are the same numbers in every dtype.
    generator = torch.Generator().manual_seed(position)
    draw = functools.partial(torch.randint, -16, 17, result.shape, generator=generator, device="cpu")
    values = (draw() * 2 + 1) / 8
    # A real cotangent would hide a missing conjugate.
    values = values + 1j * (draw() * 2 + 1) / 8 if result.is_complex() else values
    values = values.to(result.device, result.dtype)
    return values.transpose(0, -1).contiguous().transpose(0, -1) if transposed and values.dim() else values
