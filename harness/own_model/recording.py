"""Records calls as they really run: the state before each, and what the caller does until its backward pass ends."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import torch

from ..errors import CannotTell
from . import internals
from .calls import HOOK, RETAIN, WRITE, WRITE_DETACHED, Action, Call, Contexts, Use
from .copying import memory_of
from .reach import OWN_FOLDERS, TORCH_FOLDER, Reach, tensors_in
from .snapshot import MODEL, Live, Snapshot

Tag = TypeVar("Tag")


def calling_line() -> str:
    """The innermost place outside PyTorch and gradsift, as `path:number`. Within a run, none outside that counts."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((TORCH_FOLDER, *OWN_FOLDERS)):
        if frame.f_code is Live.call.__code__:
            return ""
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


@dataclass(eq=False)
class Record(Generic[Tag]):
    tag: Tag
    call: Call
    compiled_autograd: bool = False


@dataclass(eq=False)
class _Open:
    """A call whose backward pass has not yet run."""

    record: Record[Any]
    inputs: dict[str, torch.Tensor]
    results: dict[str, torch.Tensor]
    cotangents: dict[str, torch.Tensor | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        tensors = self.inputs | self.results
        self._versions = {name: internals.version_of(tensor) for name, tensor in tensors.items()}
        self._edges = {name: internals.edge_of(t) for name, t in self.results.items() if t.grad_fn is not None}
        self._hooks = {name: internals.hooks_of(tensor)[0] for name, tensor in self.results.items()}
        self._retains = {name for name, tensor in self.results.items() if tensor.retains_grad}

    @property
    def awaits_backward(self) -> bool:
        return bool(self._edges)

    @property
    def without_history(self) -> list[str]:
        """Such as a view that was taken under no_grad. No graph tells whether the caller has used it."""
        given = {id(tensor) for tensor in self.inputs.values()}
        return [name for name, t in self.results.items() if t.requires_grad and t.is_leaf and id(t) not in given]

    def reached_from(self, roots: Iterable[internals.Edge]) -> dict[str, internals.Edge]:
        """The results that the caller's own code differentiates, and not only another result."""
        own: dict[internals.Edge, str] = {}
        for name, edge in self._edges.items():
            own.setdefault(edge, name)
            # A write to a view gives it a history that passes its first one by.
            own.setdefault(internals.edge_of(self.results[name]), name)
        found, nodes, queue = {}, set(), list(roots)
        while queue:
            node, _ = edge = queue.pop()
            if edge in own:
                found[own[edge]] = edge
            elif node is not None and node not in nodes:
                nodes.add(node)
                queue += node.next_functions
        return found

    def note(self, name: str, position: int, gradients: Sequence[torch.Tensor | None]) -> None:
        if (gradient := gradients[position]) is not None and self.cotangents.get(name) is None:
            with internals.plain_autograd():
                is_expanded = gradient.layout == torch.strided and not gradient.is_nested and 0 in gradient.stride()
                self.cotangents[name] = gradient.detach() if is_expanded else gradient.detach().clone()

    def actions(self, asked_for: Sequence[Any]) -> Iterator[Action]:
        """So far. Each stands for its kind, whatever the caller's hook or write did."""
        for name, tensor in self.results.items():
            if name in self._edges:
                hooks = (hook for hook in internals.hooks_of(tensor)[0] if hook not in self._hooks[name])
                if any(not str(getattr(hook, "__module__", "")).startswith("torch.") for hook in hooks):
                    yield Action(HOOK, name)
                if (tensor.retains_grad and name not in self._retains) or any(each is tensor for each in asked_for):
                    yield Action(RETAIN, name)
        memory = set()
        for name, tensor in [*self.results.items(), *self.inputs.items()]:
            if self._is_written(name, tensor) and memory_of(tensor) not in memory:
                memory.add(memory_of(tensor))
                has_new_history = name in self._edges and internals.edge_of(tensor) != self._edges[name]
                yield Action(WRITE if has_new_history else WRITE_DETACHED, name)

    def _is_written(self, name: str, tensor: torch.Tensor) -> bool:
        # Views share a version, but an expanded one cannot have been the one that was written.
        can_be = tensor.is_floating_point() and (memory_of(tensor) is None or 0 not in tensor.stride())
        return can_be and internals.version_of(tensor) != self._versions[name]


class Recorder(Generic[Tag]):
    def __init__(self, on_record: Callable[[Record[Tag]], None], is_same_code: Callable[[Tag, Tag], bool]) -> None:
        """`on_record` is called outside any backward pass."""
        self._on_record, self._is_same_code = on_record, is_same_code
        self._open: list[_Open] = []
        self._ended: list[_Open] = []
        self._depth = 0

    def record(
        self, tag: Tag, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]
    ) -> Any:
        """`run` makes the call. Raises CannotTell before it does, if its state cannot be copied."""
        use = Use(checkpointed=internals.has_saved_tensor_hooks() and torch.is_grad_enabled())
        call = Call(Snapshot(model, args, kwargs), Contexts.now(), use)
        roots = {MODEL: model, "args": args, "kwargs": kwargs}
        inputs = Reach(roots).tensors
        histories = {name: tensor.grad_fn for name, tensor in inputs.items()}
        record = Record(tag, call, internals.has_compiled_autograd())
        with internals.compiled_autograd(None):
            result = run()
        # Such as a second loss that the model keeps, or an input that it has written.
        stored = {name: t for name, t in _tensors_after(roots).items() if t.grad_fn is not histories.get(name)}
        for other in self._open:
            if other.record.call.use.later is None and self._is_same_code(other.record.tag, tag):
                _update(other.record, later=call)
        opened = _Open(record, inputs, tensors_in("output", result) | stored)
        (self._open if opened.awaits_backward else self._ended).append(opened)
        return result

    def hand_over(self, also_open: bool = False) -> None:
        """A call that has had no backward pass gets made-up cotangents."""
        for each in self._open if also_open else ():
            if not each.cotangents:
                actions = tuple(action for action in each.actions(()) if action.tensor.startswith("output"))
                _update(each.record, later=None, actions=actions)
            self._ended.append(each)
        self._open = [] if also_open else self._open
        while self._ended and (also_open or not self._depth):
            self._on_record(self._ended.pop(0).record)

    def forget(self) -> None:
        self._open, self._ended = [], []

    def watching_backward(self) -> contextlib.AbstractContextManager[Any]:
        return internals.around_backward(self._backward)

    def _backward(
        self, run: Callable[[], Any], roots: Sequence[Any], asked_for: Sequence[Any], keeps: bool, create_graph: bool
    ) -> Any:
        """Passes that keep the graph are recorded as one with the next."""
        edges = [internals.edge_of(root) for root in roots]
        reached = [(each, found) for each in self._open if (found := each.reached_from(edges))]
        self._depth += 1
        try:
            with contextlib.ExitStack() as stack:
                for each, found in reached:
                    if not each.cotangents:
                        _update(each.record, actions=tuple(each.actions(asked_for or ())), create_graph=create_graph)
                    each.cotangents = dict.fromkeys([*found, *each.without_history]) | each.cotangents
                    each.record.compiled_autograd |= internals.has_compiled_autograd()
                    _update(each.record, cotangents=each.cotangents)
                    for name, (node, position) in found.items():
                        stack.callback(node.register_prehook(functools.partial(each.note, name, position)).remove)
                stack.enter_context(internals.compiled_autograd(None))
                return run()
        finally:
            self._depth -= 1
            ended = [each for each, _ in reached if each in self._open and not keeps]
            self._open = [each for each in self._open if each not in ended]
            self._ended += ended
            self.hand_over()


def _update(record: Record[Any], **changes: Any) -> None:
    record.call = replace(record.call, use=replace(record.call.use, **changes))


def _tensors_after(roots: dict[str, Any]) -> dict[str, torch.Tensor]:
    """The call has been made, and is not to be made again. Its check will meet the same limit, and say so."""
    with contextlib.suppress(CannotTell):
        return Reach(roots).tensors
    return {}
