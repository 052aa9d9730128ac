"""The private names of PyTorch that only the check of a user's model needs."""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch
import torch._C._autograd
import torch._C._functorch
import torch._dynamo.compiled_autograd
import torch._dynamo.eval_frame
import torch._dynamo.output_graph
import torch._library.custom_ops
import torch.fx.node
import torch.utils._python_dispatch
import torch.utils._pytree
from torch._dynamo.utils import counters
from torch._subclasses.fake_tensor import FakeTensor

Hooks = list[Callable[..., Any]]
Edge = tuple[Any, int]
# By the path of a setting below `torch`, such as `_inductor.config.max_fusion_size`.
Config = Mapping[str, Any]

# Taken before a script's `torch.compile` is replaced.
compile_for_real = torch.compile

_CONFIGS = ("_dynamo.config", "_functorch.config", "_inductor.config")
NO_CACHES = {"_inductor.config.fx_graph_cache": False, "_functorch.config.enable_autograd_cache": False}
# A check makes more versions of a function than the user's run does, and past the limit they would run eagerly.
MANY_VERSIONS = {"_dynamo.config.cache_size_limit": 256, "_dynamo.config.accumulated_cache_size_limit": 4096}
SUPPRESS_ERRORS = "_dynamo.config.suppress_errors"
EAGER_RANDOM = "_inductor.config.fallback_random"
EAGER_CASTS = "_inductor.config.emulate_precision_casts"
PATTERN_MATCHER = "_inductor.config.pattern_matcher"
CAPTURE_SCALARS = "_dynamo.config.capture_scalar_outputs"
COMPILE_THREADS = "_inductor.config.compile_threads"


def changed_config() -> dict[str, Any]:
    changed = {}
    for path in _CONFIGS:
        module = importlib.import_module(f"torch.{path}")
        for name, entry in module._config.items():
            if entry.alias is None and not module._is_default(name):
                value = getattr(module, name)
                # The compiler sets some back to what they were.
                if value not in (entry.default, entry.env_value_default):
                    changed[f"{path}.{name}"] = value
    return changed


@contextlib.contextmanager
def configured(config: Config) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for path, value in config.items():
            package, _, name = path.partition(".config.")
            stack.enter_context(importlib.import_module(f"torch.{package}.config").patch({name: value}))
        yield


def default_config(config: Config) -> dict[str, Any]:
    """The defaults of these settings."""
    places = {path: path.partition(".config.") for path in config}
    return {
        path: importlib.import_module(f"torch.{package}.config")._config[name].default
        for path, (package, _, name) in places.items()
    }


@contextlib.contextmanager
def plain_autograd() -> Iterator[None]:
    """For work on tensors of our own, whatever contexts the user's code is in."""
    with torch.utils._python_dispatch._disable_current_modes(), torch.inference_mode(False), torch.enable_grad():
        yield


def why_not_copied(tensor: torch.Tensor) -> str | None:
    if torch.nn.parameter.is_lazy(tensor):
        return "is not initialised yet; call the lazy module once first"
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return "belongs to a torch.func transform around the compiled call; compile the transform instead"
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        return "is a dual tensor, and PyTorch supports forward mode only inside compiled code"
    return None


def with_lazy_signs_of(original: torch.Tensor, copy: torch.Tensor) -> torch.Tensor:
    torch._C._set_conj(copy, original.is_conj())
    torch._C._set_neg(copy, original.is_neg())
    return copy


def hooks_of(tensor: torch.Tensor) -> tuple[Hooks, Hooks]:
    """Those on its gradient, and those after accumulation."""
    first, second = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return list((first or {}).values()), list((second or {}).values())


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def functions_of_custom_ops() -> list[Callable[..., Any]]:
    ops = list(torch._library.custom_ops.OPDEFS.values())
    functions = [each for op in ops for each in (op._init_fn, op._backward_fn, op._setup_context_fn)]
    return [each for each in functions if hasattr(each, "__code__")]


def uncompiled(model: Any) -> Any:
    if isinstance(model, torch._dynamo.eval_frame.OptimizedModule):
        return model._orig_mod
    return torch._dynamo.eval_frame.innermost_fn(model) if hasattr(model, "get_compiler_config") else model


def forget_compile(module: torch.nn.Module) -> None:
    """Undoes `Module.compile`."""
    if hasattr(module._compiled_call_impl, "get_compiler_config"):
        module._compiled_call_impl = None


@contextlib.contextmanager
def all_in_eager() -> Iterator[None]:
    """What the user has compiled already runs eagerly. `cond` and its kin must still compile themselves."""
    frames, compile_as_before = torch._dynamo.eval_frame, torch.compile

    def with_stance(stance: str) -> contextlib.AbstractContextManager[Any]:
        return mock.patch.object(frames, "_stance", frames.DynamoStance(stance))

    def compile(*args: Any, **options: Any) -> Any:
        if not sys._getframe(1).f_globals.get("__name__", "").startswith(("torch._", "torch.nn.attention")):
            return compile_as_before(*args, **options)
        compiled = compile_for_real(*args, **options)

        def run(*operands: Any, **keywords: Any) -> Any:
            with with_stance("default"):
                return compiled(*operands, **keywords)

        return run

    with with_stance("force_eager"), mock.patch.object(torch, "compile", compile):
        yield


def never_a_frame_to_compile(function: Callable[..., Any]) -> None:
    """Dynamo may still inline it."""
    torch._dynamo.eval_frame.skip_code(function.__code__)


def is_tracing(operands: Any) -> bool:
    """As an eager higher-order op does, to make the backward of its body."""
    in_fake_mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    return in_fake_mode or any(isinstance(each, FakeTensor) for each in torch.utils._pytree.tree_leaves(operands))


def has_saved_tensor_hooks() -> bool:
    """As inside a checkpoint."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def has_compiled_autograd() -> bool:
    return torch._dynamo.compiled_autograd.compiled_autograd_enabled


def compiled_autograd(compiler: Callable[..., Any] | None) -> contextlib.AbstractContextManager[Any]:
    module = torch._dynamo.compiled_autograd
    return module._enable(compiler) if compiler else module._disable()


def around_backward(wrapper: Callable[..., Any]) -> contextlib.AbstractContextManager[Any]:
    """`wrapper` is handed what runs the pass, its roots, its `inputs`, `retain_graph` and `create_graph`."""
    engine = vars(torch.autograd)["_engine_run_backward"]

    @torch.compiler.disable
    def run(roots: Any, gradients: Any, keep: bool, create_graph: bool, inputs: Any, *rest: Any, **more: Any) -> Any:
        backward = functools.partial(engine, roots, gradients, keep, create_graph, inputs, *rest, **more)
        return wrapper(backward, roots, inputs, keep, create_graph)

    return mock.patch.object(torch.autograd, "_engine_run_backward", run)


def edge_of(root: Any) -> Edge:
    """Of a tensor or a `GradientEdge`."""
    return (root.grad_fn if isinstance(root, torch.Tensor) else root.node), root.output_nr


def graphs_run() -> int:
    return counters["gradsift"]["graphs_run"]


def counting_graphs_run() -> contextlib.AbstractContextManager[Any]:
    """Dynamo counts the graphs that it makes, but a later call makes none."""
    owner = torch._dynamo.output_graph.OutputGraph
    compile_graph = owner.call_user_compiler

    def counted(*args: Any, **kwargs: Any) -> Any:
        compiled = compile_graph(*args, **kwargs)

        @functools.wraps(compiled, assigned=())
        def run(*inputs: Any) -> Any:
            counters["gradsift"]["graphs_run"] += 1
            return compiled(*inputs)

        return run

    return mock.patch.object(owner, "call_user_compiler", counted)


def graph_breaks() -> dict[str, int]:
    return {**counters["graph_break"], **counters["unimplemented"]}


def qualified_name(function: Callable[..., Any]) -> str:
    return torch.fx.node._get_qualified_name(function)


def why_dynamo_is_off() -> str:
    """For when it has made no graph, and has met no graph break."""
    if torch._dynamo.config.disable or os.environ.get("TORCHDYNAMO_DISABLE") == "1":
        return "TORCHDYNAMO_DISABLE or TORCH_COMPILE_DISABLE has switched it off"
    if (stance := torch._dynamo.eval_frame._stance.stance) != "default":
        return f"the compiler's stance is {stance}"
    return "the model runs no tensor op outside code that Dynamo skips; TORCH_LOGS=+dynamo says more"
