"""Lets a repro run without a GPU: Inductor generates code for an H100, which Triton interprets or only compiles."""

import atexit


from typing import Any


def interpret_triton_kernels() -> None:
    """Run Inductor's Triton kernels in Triton's interpreter. Call it before Triton is imported."""
    import ctypes
    import dataclasses
    import os

    os.environ["TRITON_INTERPRET"] = "1"
    import numpy as np
    import torch
    import torch._inductor.config
    import triton.language as tl
    from torch._inductor.runtime.triton_helpers import libdevice
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner
    from torch.utils._python_dispatch import _disable_current_modes
    from triton.runtime import interpreter

    torch._inductor.config.cpu_backend = "triton"
    torch._inductor.config.compile_threads = 1
    Handle, builder = interpreter.TensorHandle, interpreter.InterpreterBuilder

    # The interpreter has no libdevice.
    def through_torch(function: Any) -> Any:
        def call(*args: Any) -> Any:
            like = max((arg for arg in args if isinstance(arg, tl.tensor)), key=lambda arg: len(arg.shape))
            result = function(*(torch.tensor(a.handle.data if isinstance(a, tl.tensor) else a) for a in args)).numpy()
            dtype = tl.int1 if result.dtype == bool else like.dtype
            data = result if result.dtype == bool else result.astype(like.handle.data.dtype)
            return tl.tensor(Handle(data, dtype), tl.block_type(dtype, list(data.shape)) if like.shape else dtype)

        return call

    names = "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor fmod "
    names += "hypot isinf isnan lgamma log log10 log1p log2 nextafter pow rsqrt signbit sin sinh sqrt tan tanh trunc"
    functions = {name: getattr(torch, name) for name in names.split()}
    functions.update(nearbyint=torch.round, mul_rn=torch.mul, div_rn=torch.div, fma=lambda a, b, c: a * b + c)
    functions.update(rcp_rn=torch.reciprocal, fast_tanhf=torch.tanh, erfcx=torch.special.erfcx)
    functions.update({name: getattr(torch.special, f"bessel_{name}") for name in ("j0", "j1", "y0", "y1")})
    functions.update(cyl_bessel_i0=torch.special.i0, cyl_bessel_i1=torch.special.i1, ldexp=torch.ldexp)
    for name, function in functions.items():
        setattr(libdevice, name, through_torch(function))

    # Nor can it run PTX. These are the instructions that Inductor writes inline.
    instructions = {"fma.rn.f32": lambda a, b, c: a.double() * b + c, "rcp.approx.ftz.f32": torch.reciprocal}
    tl.inline_asm_elementwise = lambda asm, _, args, **__: through_torch(instructions[asm.split()[0]])(*args)

    # It holds narrow floats as bits, which it truncates to, and converts them to few other types.
    plain_cast = builder.cast_impl
    narrow = {"bf16": (torch.bfloat16, torch.uint16), "fp8e5": (torch.float8_e5m2, torch.uint8)}

    def cast(self: Any, value: Any, to: Any) -> Any:
        if kinds := narrow.get(str(value.dtype.scalar)):
            value = Handle(torch.tensor(value.data).view(kinds[0]).float().numpy(), tl.float32)
        if kinds := narrow.get(str(to.scalar)):
            return Handle(torch.tensor(value.data).to(kinds[0]).view(kinds[1]).numpy(), to.scalar)
        return plain_cast(self, value, to)

    builder.create_fp_to_fp = lambda self, value, to, rounding: cast(self, value, to)
    builder.cast_impl = cast
    builder.get_bf16 = lambda self, value: cast(self, self.get_fp32(value), tl.bfloat16)

    plain_atomic = builder.create_atomic_rmw

    def atomic(self: Any, op: Any, pointers: Any, values: Any, mask: Any, *rest: Any) -> Any:
        # It reads a broadcast operand as if that were contiguous, and has no bfloat16.
        pointers, values, mask = (Handle(h.data.copy(), h.dtype) for h in (pointers, values, mask))
        if values.dtype.scalar != tl.bfloat16:
            return plain_atomic(self, op, pointers, values, mask, *rest)
        # Inductor's only atomic is an addition, whose result it never reads.
        for at, value in zip(pointers.data[mask.data], cast(self, values, tl.float32).data[mask.data], strict=True):
            cell = torch.frombuffer((ctypes.c_uint16 * 1).from_address(int(at)), dtype=torch.bfloat16)
            cell += float(value)
        return values

    builder.create_atomic_rmw = atomic

    # It combines the elements of a scan or a reduction one by one in Python, which can take minutes.
    def scan(self: Any, tensors: Any) -> list[Any]:
        def blocks(arrays: list[Any]) -> list[Any]:
            return [self.to_tensor(array, tensor.dtype) for array, tensor in zip(arrays, tensors, strict=True)]

        arrays = [tensor.handle.data for tensor in tensors]
        position = np.indices(arrays[0].shape)[self.axis]
        for distance in (2**level for level in range(int(position.max()).bit_length())):
            both = self.combine_fn.fn(*blocks([np.roll(a, distance, self.axis) for a in arrays]), *blocks(arrays))
            pairs = zip(both if isinstance(both, tuple) else [both], arrays, strict=True)
            arrays = [np.where(position >= distance, new.handle.data, old) for new, old in pairs]
        return blocks(arrays)

    plain_reduce = interpreter.ReduceOps.generic_reduce

    def reduce(self: Any, tensors: Any) -> list[Any]:
        if self.axis is None:
            return plain_reduce(self, tensors)
        last = [-1] if self.keep_dims else -1
        return [self.to_tensor(np.take(t.handle.data, last, self.axis), t.dtype) for t in scan(self, tensors)]

    interpreter.ScanOps.generic_scan, interpreter.ReduceOps.generic_reduce = scan, reduce

    # It would round every float argument to float32, where a GPU is passed what the kernel's signature says.
    plain_run, plain_argument = CachingAutotuner.run, interpreter._implicit_cvt

    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        types = dict(enumerate(self.triton_meta["signature"].values()))
        typed = (np.float32(a) if isinstance(a, float) and types[i] != "fp64" else a for i, a in enumerate(args))
        # It copies its arguments with torch's ops, where no dispatch mode sees a launch on a GPU.
        with _disable_current_modes():
            return plain_run(self, *typed, **kwargs)

    def argument(value: Any) -> Any:
        dtype = {float: tl.float64, np.float32: tl.float32}.get(type(value))
        return plain_argument(value) if dtype is None else tl.tensor(Handle(np.array([value]), dtype), dtype)

    CachingAutotuner.run, interpreter._implicit_cvt = run, argument

    # It skips Inductor's checks of computed indices, which a GPU runs.
    def check(self: Any, condition: Any, message: str) -> None:
        if not condition.data.all():
            raise RuntimeError(f"device-side assert triggered: {message}")

    one = interpreter.interpreter_builder
    one.options, builder.create_assert = dataclasses.replace(one.options, debug=True, sanitize_overflow=False), check

    # Triton 3.6 makes loop bounds in a way that numpy 2.4 refuses.
    plain_patch = interpreter._patch_lang_tensor

    def patch_tensor(tensor: Any, scope: Any) -> None:
        plain_patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_tensor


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


import runpy
from typing import Any


def build_kernel_in(path: str) -> None:
    """With each of its candidate configs, as Inductor does before the first launch on a GPU."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    (kernel,) = (value for value in runpy.run_path(path).values() if isinstance(value, CachingAutotuner))
    kernel._precompile_worker()


def build_kernels_without_running() -> None:
    """Each kernel is built to a cubin, and its launch only fills its results with zeros."""
    import torch._inductor.config
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    def run(self: Any, *args: Any, **_: Any) -> None:
        for name, argument in zip(self.fn.arg_names, args, strict=False):
            if name.startswith("out_ptr"):
                argument.untyped_storage().fill_(0)

    torch._inductor.config.compile_threads = 1
    CachingAutotuner.precompile = lambda self, *_, **__: self._precompile_worker()
    CachingAutotuner.run = run


def emulate_gpu(only_build: bool = False) -> None:
    """Call it before Triton is imported."""
    if only_build:
        build_kernels_without_running()
    else:
        interpret_triton_kernels()
    use_absent_gpu()
    until_exit = contextlib.ExitStack()
    until_exit.enter_context(generating_for_gpu())
    atexit.register(until_exit.close)
