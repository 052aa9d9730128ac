"""The private names of PyTorch that the harness uses. docs/architecture.md lists the few that stand elsewhere."""

import contextlib
import functools
import importlib
import logging
import os
import re
import shutil
import traceback
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch._dynamo.backends.debugging
import torch._dynamo.compiled_autograd
import torch._dynamo.guards
import torch._dynamo.side_effects
import torch._dynamo.symbolic_convert
import torch._dynamo.utils
import torch._functorch.config
import torch._functorch.partitioners
import torch._inductor.compile_fx
import torch._inductor.config
import torch._inductor.cpp_builder
import torch._inductor.cudagraph_trees
import torch._inductor.graph
import torch._inductor.lowering
import torch.utils._python_dispatch
import torch.utils._pytree
from torch._dynamo.utils import compilation_time_metrics, counters
from torch._inductor.codecache import PyCodeCache
from torch._inductor.compiler_bisector import CompilerBisector
from torch._inductor.runtime.runtime_utils import cache_dir
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._logging._internal import trace_log
from torch._subclasses.fake_tensor import FakeTensorMode

from .autotuner import autotuner_choosing
from .messages import Phase

DispatchMode = torch.utils._python_dispatch.TorchDispatchMode

_GRAPHS = {
    "dynamo_output_graph": "dynamo",
    "aot_inference_graph": "aot_inference",
    "aot_forward_graph": "aot_forward",
    "aot_backward_graph": "aot_backward",
    "compiled_autograd_graph": "compiled_autograd",
    "inductor_output_code": "kernels",
}
_IMPORTED_LATE = (
    "sympy.tensor.tensor",
    "torch._dynamo.repro.after_dynamo",
    "torch.export._trace",
    "torch.distributed.tensor.experimental",
)
_launched_for_gpu: list[str] = []


def configure() -> None:
    torch._inductor.config.compile_threads = 1
    # When it fails, the partitioner leaves a dump in the working directory, under a new name each time.
    torch._functorch.partitioners._get_unique_path = lambda stem, suffix: os.path.join(cache_dir(), stem + suffix)
    _count_launches()
    _skip_telemetry()
    link_faster()


def _count_launches() -> None:
    manager = torch._inductor.cudagraph_trees.CUDAGraphTreeManager
    launch, replay = CachingAutotuner.run, manager.execute_node

    def counted_launch(self: Any, *args: Any, **kwargs: Any) -> Any:
        counters["gradsift"]["triton_kernels"] += 1
        if self.device_props.type != "cpu":
            counters["gradsift"]["gpu_kernels"] += 1
            # The kernel of a template, such as flex_attention's, is not told its file.
            _launched_for_gpu.append(self.filename or self.fn.fn.__code__.co_filename)
        return launch(self, *args, **kwargs)

    def counted_replay(*args: Any, **kwargs: Any) -> Any:
        counters["gradsift"]["cudagraph_replays"] += 1
        return replay(*args, **kwargs)

    CachingAutotuner.run, manager.execute_node = counted_launch, counted_replay


@contextlib.contextmanager
def listing_kernels(files: dict[str, Phase], phase: Phase) -> Iterator[None]:
    """Adds the file of each GPU kernel that is launched, with this phase if it has none yet."""
    try:
        yield
    finally:
        for file in _launched_for_gpu:
            files.setdefault(file, phase)
        _launched_for_gpu.clear()


def _skip_telemetry() -> None:
    """For its logs, every compile flushes the CPU's caches to time the guards, and dumps Inductor's settings.

    It also describes the stack at each side effect, and tokenizes each file that it inlines a function of.
    """
    torch._dynamo.guards.__dict__["profile_guard_manager"] = lambda *_: 0.0
    torch._dynamo.utils.__dict__["_scrubbed_inductor_config_for_logging"] = lambda: None
    torch._dynamo.side_effects.__dict__["get_stack_above_dynamo"] = traceback.StackSummary
    torch._dynamo.symbolic_convert.__dict__["get_funcname"] = lambda *_: None


def link_faster() -> None:
    """The default linker takes a third of a C++ kernel's build to read libtorch's symbols."""
    builder = torch._inductor.cpp_builder.__dict__
    if shutil.which("ld.gold") and (run := builder.get("run_compile_cmd")):
        builder["run_compile_cmd"] = lambda command, *rest, **more: run(
            f"{command} -fuse-ld=gold" if " -ltorch" in command else command, *rest, **more
        )


def warm_up(triton: bool) -> None:
    """What the first compile would import, so that each forked process need not."""
    import torch._dynamo.trace_rules
    import torch._inductor.codegen.common
    import torch._inductor.codegen.cpp
    import torch._inductor.codegen.triton
    import torch._inductor.fx_passes.post_grad

    torch._dynamo.trace_rules.get_torch_obj_rule_map()
    torch.compiler.list_backends()
    for name in (*_IMPORTED_LATE, *(["triton.experimental.gluon"] if triton else [])):
        # Not every build has them all.
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    if triton:
        # It would hash all of Triton, to key caches that no other Triton shares.
        for name in ("triton.runtime.cache", "torch._inductor.runtime.triton_compat"):
            vars(importlib.import_module(name))["triton_key"] = lambda: "private"
        torch._inductor.codegen.common.init_backend_registration()


def cpp_compiler() -> str:
    return torch._inductor.cpp_builder.get_cpp_compiler()


def finished_phases() -> int:
    """A kernel's launch counts as one, since Triton's interpreter may take seconds for it."""
    return sum(map(len, list(compilation_time_metrics.values()))) + counters["gradsift"]["triton_kernels"]


def thread_state() -> tuple[object, ...]:
    """What PyTorch's context managers set. A graph enters them by plain calls, so an error may leave one open."""
    return (
        torch._C._functorch.get_dynamic_layer_stack_depth(),  # pyright: ignore[reportAttributeAccessIssue]
        torch.autograd.forward_ad._current_level,
        torch._C._autograd._saved_tensors_hooks_is_enabled(),  # pyright: ignore[reportAttributeAccessIssue]
        torch._C._is_fwd_grad_enabled(),
        torch.is_grad_enabled(),
        repr(torch._C._dispatch_tls_local_exclude_set()),
    )


def activity() -> dict[str, int]:
    return {
        "graphs": counters["stats"]["unique_graphs"] + counters["gradsift"]["differentiable_graphs"],
        "cudagraph_replays": counters["gradsift"]["cudagraph_replays"],
        "fused_attention": counters["inductor"]["fuse_attention"],
        "captures": counters["compiled_autograd"]["captures"],
        "triton_kernels": counters["gradsift"]["triton_kernels"],
        "gpu_kernels": counters["gradsift"]["gpu_kernels"],
    }


@contextlib.contextmanager
def compiling(set_up: str, names: dict[str, Any], interpreted: bool = False) -> Iterator[Callable[..., Any]]:
    """Runs a `SetUp`'s source, and yields what compiles a model, with nothing remembered from an earlier program."""
    scope = {**names, "autotuner_choosing": _autotuner_choosing_afresh}
    exec(set_up, scope)
    torch._dynamo.reset()
    with (
        # A suppressed error would leave the model to eager, and pass.
        torch._dynamo.config.patch(suppress_errors=False),
        # A cached graph would skip the compiler under test.
        torch._inductor.config.patch(fx_graph_cache=False, cpu_backend="triton" if interpreted else "cpp"),
        torch._functorch.config.patch(enable_autograd_cache=False),
        _forgetting_implicit_fallbacks(),
        contextlib.contextmanager(scope["set_up"])() as compiler,
    ):
        yield compiler


@contextlib.contextmanager
def _forgetting_implicit_fallbacks() -> Iterator[None]:
    """Inductor registers an op with no lowering when it first meets it, with the layouts that suit that one graph."""
    lowering = torch._inductor.lowering
    tables = [
        lowering.lowerings,
        lowering._maybe_layout_constraints,
        lowering.fallbacks,
        lowering.needs_realized_inputs,
    ]
    before = [(table, set(table)) for table in tables]
    with mock.patch.object(torch._inductor.graph, "make_fallback", wraps=lowering.make_fallback) as make_fallback:
        try:
            yield
        finally:
            # Whatever else is new there comes from a late import, which will not run again.
            ops = {call.args[0] for call in make_fallback.call_args_list}
            for table, earlier in before:
                for op in ops.intersection(table) - earlier:
                    table.pop(op) if isinstance(table, dict) else table.remove(op)


@contextlib.contextmanager
def _autotuner_choosing_afresh(number: int) -> Iterator[None]:
    """A kernel that is loaded keeps its config."""
    PyCodeCache.cache_clear()
    with autotuner_choosing(number):
        yield
    PyCodeCache.cache_clear()


@contextlib.contextmanager
def with_empty_caches() -> Iterator[None]:
    """What fake tensors remember of an op would outlast a cure of that op, and hide the lines that infer its shape."""
    FakeTensorMode.cache.clear()
    try:
        yield
    finally:
        FakeTensorMode.cache.clear()


class NotScriptable(Exception):
    pass


def scripted(compiler: Callable[..., Any], model: Any) -> Callable[..., Any]:
    """Scripts the model at its first call, as torch.compile would, and counts the graphs that it differentiates."""

    @functools.cache
    def script() -> Any:
        try:
            return compiler(model)
        except RuntimeError as error:
            raise NotScriptable(str(error)) from error

    def run(*args: Any) -> Any:
        results = script()(*args)
        graph = str(torch.jit.last_executed_optimized_graph())
        counters["gradsift"]["differentiable_graphs"] += "DifferentiableGraph" in graph
        return results

    return run


def decompositions() -> dict[Any, Callable[..., Any]]:
    return torch._inductor.compile_fx.select_decomp_table()


@contextlib.contextmanager
def switching_off(disabled: list[str], met: list[str]) -> Iterator[None]:
    """Turns off the bisector's passes, decompositions and lowerings by name, and lists in `met` all that it asks about.

    The bisector's own search numbers them instead, which does not carry over from one program to another.
    """

    def is_disabled(backend: str, subsystem: str, describe: Callable[[], str] | None = None) -> bool:
        if describe is None:
            return False
        name = describe()
        if subsystem == "lowerings":
            # It is described by its graph node, such as `mul_3`.
            name = re.sub(r"_[0-9]+$", "", name)
        part = f"{subsystem}:" + re.sub(r"<OpOverload\(op='(.*)', overload='(.*)'\)>", r"\1.\2", name)
        if part not in met:
            met.append(part)
        return part in disabled

    with mock.patch.object(CompilerBisector, "disable_subsystem", is_disabled):
        yield


@contextlib.contextmanager
def collecting_graphs(graphs: list[tuple[str, str]]) -> Iterator[None]:
    class Collector(logging.Handler):
        def emit(self, record: Any) -> None:
            graphs.extend((_GRAPHS[key], record.payload) for key in record.metadata if key in _GRAPHS)

    collector = Collector()
    trace_log.addHandler(collector)
    try:
        yield
    finally:
        trace_log.removeHandler(collector)


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """By default a float32 convolution on a GPU keeps only ten bits of its operands."""
    try:
        allowed = torch.backends.cudnn.allow_tf32
    except RuntimeError:
        # The user has chosen a precision for each op, which stands.
        allowed = False
    if allowed:
        torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        if allowed:
            torch.backends.cudnn.allow_tf32 = True


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def is_symbolic_zero(tensor: torch.Tensor) -> bool:
    """Forward mode makes such tangents, which have no memory."""
    return tensor._is_zerotensor()


def op_name(op: Any) -> str:
    return op._schema.name.removeprefix("aten::")


def written_arguments(op: Any) -> dict[int, str]:
    """Their names, by position."""
    arguments = enumerate(op._schema.arguments)
    return {position: each.name for position, each in arguments if each.alias_info and each.alias_info.is_write}


def returns_alias(op: Any) -> bool:
    return any(result.alias_info for result in op._schema.returns)


def base_of(view: torch.Tensor) -> torch.Tensor | None:
    return view._base


def inner_tensors(tensor: Any) -> list[torch.Tensor]:
    """What a wrapper subclass holds, or else the tensor itself."""
    if not torch.utils._python_dispatch.is_traceable_wrapper_subclass(tensor):
        return [tensor]
    held = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    return [part for inner in held if isinstance(inner, torch.Tensor) for part in inner_tensors(inner)]


def flatten_with_names(tree: Any, root: str) -> dict[str, torch.Tensor]:
    leaves = torch.utils._pytree.tree_flatten_with_path(tree)[0]
    return {root + torch.utils._pytree.keystr(path): leaf for path, leaf in leaves if isinstance(leaf, torch.Tensor)}


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], tree: Any) -> Any:
    return torch.utils._pytree.tree_map_only(torch.Tensor, change, tree)
