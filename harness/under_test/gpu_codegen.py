"""Makes Inductor generate code for a GPU that is not there. A repro that needs this has a copy of the file beside it.

Dynamo and AOTAutograd trace on the CPU, because autograd's engine asks the driver even about fake CUDA tensors. Each
graph that Inductor then receives is relabelled, so that its passes, lowerings, scheduling, kernels and wrapper are an
H100's. The tensors stay in the CPU's memory, and the library ops that the wrapper calls are the CPU's.
"""

import contextlib
from collections.abc import Iterator
from operator import attrgetter
from types import SimpleNamespace
from typing import Any
from unittest import mock

H100 = SimpleNamespace(
    name="NVIDIA H100 80GB HBM3",
    gcnArchName="",
    major=9,
    minor=0,
    multi_processor_count=132,
    warp_size=32,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    total_memory=80 * 2**30,
    L2_cache_size=50 * 2**20,
    shared_memory_per_block=49152,
    shared_memory_per_block_optin=232448,
    shared_memory_per_multiprocessor=233472,
)

# At the end of the wrapper, which above it stays as a GPU would get it.
_ON_THE_CPU = """
# Added to run this without a GPU.
empty_strided_cuda = empty_strided_cpu_pinned = torch._C._dynamo.guards._empty_strided_cpu
device = lambda *args, **kwargs: torch.device("cpu")
"""


def use_absent_gpu() -> None:
    """Triton's driver, and the calls with which a wrapper selects its device and stream, need no GPU from here on."""
    import torch
    import triton
    from torch._inductor.runtime import triton_helpers
    from triton.backends.compiler import GPUTarget

    driver: Any = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device=None: 0,
        get_active_torch_device=lambda: torch.device("cpu"),
    )
    triton.runtime.driver.set_active(driver)
    triton_helpers.set_driver_to_gpu = lambda: None
    torch._C.__dict__["_cuda_getCurrentRawStream"] = lambda device: 0
    torch.cuda.__dict__.update(_DeviceGuard=contextlib.nullcontext, set_device=lambda device: None)


@contextlib.contextmanager
def generating_for_gpu() -> Iterator[None]:
    import torch._inductor.compile_fx as compile_fx
    from torch._guards import detect_fake_mode
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen
    from torch._subclasses.fake_tensor import FakeTensorMode

    plain_compile, plain_generate = compile_fx.fx_codegen_and_compile, PythonWrapperCodegen.generate

    def compile_for_gpu(graph: Any, inputs: Any, inputs_to_check: Any, *rest: Any, **options: Any) -> Any:
        mode = detect_fake_mode(inputs) or FakeTensorMode()
        inputs = _relabel(graph, inputs, mode)
        # Only a GPU's inputs are checked for their alignment.
        inputs_to_check = compile_fx.get_input_idxs_to_check(inputs, options.get("static_input_idxs", ()))
        with _seeing_an_h100(), _with_metadata_of_cpu_ops(), _with_constants_in_place(mode):
            return plain_compile(graph, inputs, inputs_to_check, *rest, **options)

    def generate(self: Any, *args: Any, **kwargs: Any) -> Any:
        wrapper, *rest = plain_generate(self, *args, **kwargs)
        # A subgraph's code is a part of its parent's.
        if not hasattr(self, "parent_wrapper"):
            wrapper.value += _ON_THE_CPU
        return wrapper, *rest

    with (
        mock.patch.object(compile_fx, "fx_codegen_and_compile", compile_for_gpu),
        mock.patch.object(PythonWrapperCodegen, "generate", generate),
    ):
        yield


def _relabel(root: Any, inputs: Any, mode: Any) -> list[Any]:
    """Changes the graph in place, and returns its new inputs."""
    import torch
    from torch._subclasses.fake_tensor import FakeTensor, in_kernel_invocation_manager
    from torch.fx.node import map_aggregate
    from torch.utils._pytree import tree_map

    gpu = torch.device("cuda", 0)

    def on_gpu(value: Any) -> Any:
        if isinstance(value, torch.device):
            return gpu
        if not isinstance(value, torch.Tensor):
            return value
        fake = value if isinstance(value, FakeTensor) else mode.from_tensor(value, static_shapes=True)
        # A new tensor in the same storage, because AOTAutograd goes on using the old one.
        with in_kernel_invocation_manager(fake.fake_mode), torch.no_grad():
            return FakeTensor(fake.fake_mode, torch.ops.aten.detach.default(fake), gpu)

    for module in root.modules():
        if not isinstance(module, torch.fx.GraphModule):
            continue
        for node in list(module.graph.nodes):
            is_constant = node.op == "get_attr" and isinstance(attrgetter(node.target)(module), torch.Tensor)
            # Inductor lowers forward mode's symbolic zeros to a constant.
            if is_constant or node.target is torch.ops.aten._efficientzerotensor.default:
                # A constant holds real numbers, so it stays on the CPU and the graph copies it over.
                with module.graph.inserting_after(node):
                    copy = module.graph.call_function(torch.ops.prims.device_put.default, (node, gpu))
                node.replace_all_uses_with(copy, lambda user, copy=copy: user is not copy)
                continue
            node.args, node.kwargs = map_aggregate((node.args, node.kwargs), on_gpu)
            for key in node.meta.keys() & {"val", "eager_input_vals"}:
                node.meta[key] = tree_map(on_gpu, node.meta[key])
        module.recompile()
    return [on_gpu(value) for value in inputs]


@contextlib.contextmanager
def _seeing_an_h100() -> Iterator[None]:
    import torch
    from torch._dynamo.device_interface import CudaInterface

    answers = {
        "current_device": 0,
        "get_device_properties": H100,
        "get_device_capability": (H100.major, H100.minor),
        "get_device_name": H100.name,
        "is_bf16_supported": True,
    }
    with contextlib.ExitStack() as stack:
        for name, answer in answers.items():
            for owner in (torch.cuda, CudaInterface, CudaInterface.Worker):
                stack.enter_context(mock.patch.object(owner, name, lambda *_, a=answer, **__: a, create=True))
        stack.enter_context(mock.patch("torch._inductor.scheduler.has_triton", lambda: True))
        # Random ops run on the CPU's generator.
        stack.enter_context(mock.patch.object(torch.cuda, "get_rng_state", torch.get_rng_state))
        yield


@contextlib.contextmanager
def _with_constants_in_place(mode: Any) -> Iterator[None]:
    """Inductor would move a constant's numbers to the GPU as it compiles. Only its label is to move."""
    from torch._inductor.graph import GraphLowering
    from torch._inductor.ir import ConstantBuffer, FixedLayout

    def relabelled(self: Any, device: Any) -> Any:
        layout = FixedLayout(device, self.get_dtype(), self.get_size(), self.get_stride())
        return ConstantBuffer(name=self.get_name(), layout=layout)

    with (
        mock.patch.object(ConstantBuffer, "constant_to_device", relabelled),
        mock.patch.object(GraphLowering, "constant_name", lambda _, name, device: name),
        mock.patch.object(mode, "allow_non_fake_inputs", True),
    ):
        yield


@contextlib.contextmanager
def _with_metadata_of_cpu_ops() -> Iterator[None]:
    """CUDA's convolution, embedding bag and others give other shapes and strides than the ops that will really run."""
    import torch
    from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
    from torch.utils._pytree import tree_leaves

    plain_dispatch, cpu, gpu = FakeTensorMode.dispatch, torch.device("cpu"), torch.device("cuda", 0)

    def label(values: list[Any], device: Any) -> None:
        for value in values:
            if isinstance(value, FakeTensor):
                value.fake_device = device

    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands = tree_leaves((args, kwargs)) if op.namespace == "aten" else []
        on_gpu = [value for value in operands if isinstance(value, FakeTensor) and value.fake_device == gpu]
        if not on_gpu or any(isinstance(value, torch.device) for value in operands):
            return plain_dispatch(mode, op, types, args, kwargs)
        label(on_gpu, cpu)
        try:
            result = plain_dispatch(mode, op, types, args, kwargs)
        finally:
            label(on_gpu, gpu)
        label(tree_leaves(result), gpu)
        return result

    with mock.patch.object(FakeTensorMode, "dispatch", dispatch):
        yield
