# Inductor overwrites an input of a loop or a nested_compile_region in the backward, taking it for a donated buffer
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch._dynamo.config

# Set-up begins.
from typing import Any
import contextlib
from types import SimpleNamespace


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


interpret_triton_kernels()
use_absent_gpu()
# Set-up ends.


def scan(step, carry, items, reverse=False):
    if torch.compiler.is_compiling():
        return torch._higher_order_ops.scan(step, carry, items, reverse=reverse)
    results = []
    for item in items.flip(0) if reverse else items:
        carry, result = step(carry, item)
        results.append(result)
    return carry, torch.stack(results[::-1] if reverse else results)


def model(x1):
    def body1(t1, t2):
        t3 = t2 * t1
        return t3.clone(memory_format=torch.contiguous_format), t3.clone(memory_format=torch.contiguous_format)

    t4, t5 = scan(body1, x1.new_zeros(x1.shape[1:]), x1)
    return t5


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([-1.889, -0.123], dtype=torch.float64))
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
with torch._dynamo.config.patch(capture_scalar_outputs=True):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=0):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
