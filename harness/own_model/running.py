"""One call of a user's model and one backward pass, with the observations that a generated program gets."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ...oracles.judge.compare import numbers
from ...oracles.judge.observations import OUTPUT_STRIDES
from ...oracles.judge.verdict import Kind, Observed, Tensor
from ..under_test.torch_internals import flatten_with_names, inner_tensors, without_tf32
from .copying import Copy, Variant, is_plain


@dataclass(frozen=True)
class Call:
    model: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    caller: Callable[[Any], Any] | None
    log: list[Any] | None
    # Leaves that the model reaches without being given them, such as the weights that a function closes over.
    reached: Sequence[torch.Tensor] = field(default_factory=list)
    variant: Variant = field(default_factory=Variant)

    @property
    def is_as_given(self) -> bool:
        return self.variant == Variant()

    def in_dtype(self, dtype: torch.dtype) -> "Call":
        return replace(self, variant=self.variant._replace(dtype=dtype))

    def moved(self, seed: int) -> "Call":
        return replace(self, variant=self.variant._replace(moved=seed))

    def copy(self) -> Copy:
        return Copy(self.model, self.args, self.kwargs, self.variant, self.log)


class Backward(NamedTuple):
    transposed: bool = False
    # The one result that gets a cotangent.
    only: str | None = None

    def __str__(self) -> str:
        if self.only:
            return f"a backward pass from {self.only} alone"
        return "non-contiguous cotangents" if self.transposed else "contiguous cotangents"


class Seen(NamedTuple):
    kind: Kind
    value: Observed
    quality: str = ""
    unsettled: str = ""


def _numbers(tensor: torch.Tensor) -> Tensor:
    parts = [part.detach().to_dense().cpu() for part in inner_tensors(tensor)]
    reals = [torch.view_as_real(part.resolve_conj()) if part.is_complex() else part for part in parts]
    whole = reals[0] if len(reals) == 1 else torch.cat([part.double().flatten() for part in reals])
    return Tensor(whole.double().numpy().copy(), str(tensor.dtype).removeprefix("torch."))


def _logged(call: Call) -> Seen:
    return Seen("effect", [_numbers(torch.as_tensor(entry)) for entry in call.log or ()])


def changed_by_backward(seen: dict[str, Seen]) -> Iterator[str]:
    for name, after in seen.items():
        before = seen.get(name.replace(" after backward", " after the call"), after)
        if not np.array_equal(numbers(before.value), numbers(after.value), equal_nan=True):
            yield name


def _strides(tensor: torch.Tensor) -> list[int] | None:
    if not is_plain(tensor):
        return None
    return [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def _cotangent(result: torch.Tensor, position: int, transposed: bool) -> torch.Tensor:
    if not is_plain(result):
        return torch.ones_like(result) * (position + 2)
    # Eighths are the same numbers in every dtype.
    generator = torch.Generator().manual_seed(position)
    real, imaginary = ((torch.randint(-16, 17, result.shape, generator=generator) * 2 + 1) / 8 for _ in range(2))
    # A real cotangent would hide a missing conjugate.
    values = (real + 1j * imaginary if result.is_complex() else real).to(result.device, result.dtype)
    return values.transpose(0, -1).contiguous().transpose(0, -1) if transposed and values.dim() else values


def _aliasing(outputs: dict[str, torch.Tensor], inputs: dict[str, torch.Tensor]) -> Iterator[tuple[str, Seen]]:
    memory = {n: t.untyped_storage().data_ptr() for n, t in (inputs | outputs).items() if is_plain(t) and t.numel()}
    names = list(memory)
    for position, name in enumerate(names):
        for other in names[:position] if name in outputs else ():
            quality = "output alias" if other in outputs else "input alias"
            yield f"whether {name} aliases {other}", Seen("alias", memory[name] == memory[other], quality)


@contextlib.contextmanager
def _repeatable(call: Call) -> Iterator[None]:
    """Leaves the user's random state, default dtype, TF32 setting, gradients and log as they were."""
    dtype, grads, logged = torch.get_default_dtype(), [leaf.grad for leaf in call.reached], list(call.log or ())
    log = [] if call.log is None else call.log
    try:
        log.clear()
        for leaf in call.reached:
            leaf.grad = None
        torch.set_default_dtype(torch.float64 if call.variant.dtype == torch.float64 else dtype)
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
        with torch.random.fork_rng(gpus), torch.enable_grad(), without_tf32():
            torch.default_generator.manual_seed(0)
            # Until a device starts, a seed would replace the user's own, which waits there and cannot be saved.
            for accelerator in (torch.cuda, torch.xpu):
                if accelerator.is_initialized():
                    accelerator.manual_seed_all(0)
            yield
    finally:
        torch.set_default_dtype(dtype)
        log[:] = logged
        for leaf, grad in zip(call.reached, grads, strict=True):
            leaf.grad = grad


def _roots(call: Call, copied: Copy, result: Any, histories: dict[str, Any]) -> dict[str, torch.Tensor]:
    """The caller goes on to use an input that the model gave a new history."""
    roots = flatten_with_names(call.caller(result), "loss") if call.caller else flatten_with_names(result, "output")
    roots |= {name: t for name, t in copied.tensors.items() if not call.caller and t.grad_fn is not histories[name]}
    return {name: tensor for name, tensor in roots.items() if tensor.requires_grad}


def forward(call: Call) -> tuple[dict[str, torch.Tensor], bool]:
    """What would be differentiated, and whether it used random numbers."""

    def random_state() -> list[Any]:
        on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return [state.tolist() for state in (torch.get_rng_state(), *on_gpus)]

    with _repeatable(call):
        copied, before = call.copy(), random_state()
        histories = {name: tensor.grad_fn for name, tensor in copied.tensors.items()}
        roots = _roots(call, copied, copied.model(*copied.args, **copied.kwargs), histories)
        return roots, random_state() != before


def observe(
    call: Call, backward: Backward, compiler: Callable[..., Any] = lambda model: model, mode: Any = None
) -> dict[str, Seen]:
    """Causes come before their consequences."""
    seen: dict[str, Seen] = {}
    with _repeatable(call):
        copied = call.copy()
        histories = {name: tensor.grad_fn for name, tensor in copied.tensors.items()}
        with mode or contextlib.nullcontext():
            result = compiler(copied.model)(*copied.args, **copied.kwargs)
        outputs = flatten_with_names(result, "output")
        seen |= {name: Seen("output", _numbers(tensor)) for name, tensor in outputs.items()}
        seen |= {f"{name} after the call": Seen("state", _numbers(tensor)) for name, tensor in copied.tensors.items()}
        seen["the log after the call"] = _logged(call)
        for name, tensor in (outputs | copied.tensors).items():
            seen[f"{name}.requires_grad"] = Seen("metadata", tensor.requires_grad, "requires_grad")
        roots = _roots(call, copied, result, histories)
        roots = {name: root for name, root in roots.items() if backward.only in (None, name)}
        cotangents = [_cotangent(root, position, backward.transposed) for position, root in enumerate(roots.values())]
        with mode or contextlib.nullcontext():
            torch.autograd.backward(list(roots.values()), cotangents)
        leaves = copied.leaves | {f"outside leaf {number}": leaf for number, leaf in enumerate(call.reached, 1)}
        for name, leaf in leaves.items():
            seen[f"gradient of {name}"] = Seen("gradient", None if leaf.grad is None else _numbers(leaf.grad))
            strides = None if leaf.grad is None else _strides(leaf.grad)
            seen[f"strides of the gradient of {name}"] = Seen("metadata", strides, "gradient strides")
        for name, tensor in (copied.tensors | outputs).items():
            seen[f"{name} after backward"] = Seen("state", _numbers(tensor))
        seen["the log after backward"] = _logged(call)
        seen |= _aliasing(outputs, copied.tensors)
        seen |= {
            f"strides of {n}": Seen("metadata", _strides(t), "strides", OUTPUT_STRIDES) for n, t in outputs.items()
        }
    return seen
