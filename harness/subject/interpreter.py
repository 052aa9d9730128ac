"""Makes Inductor's Triton kernels run on the CPU. A repro that needs this carries a copy of the function."""

from typing import Any


def interpret_triton_kernels() -> None:
    """Run Inductor's Triton kernels in Triton's interpreter. Call it before Triton is imported."""
    import os
    import types

    os.environ["TRITON_INTERPRET"] = "1"
    import numpy as np
    import torch
    import torch._inductor.config
    import triton
    import triton.language as tl
    from torch._inductor.runtime.triton_helpers import libdevice
    from triton.backends.compiler import GPUTarget
    from triton.runtime import interpreter

    torch._inductor.config.cpu_backend = "triton"
    torch._inductor.config.compile_threads = 1
    no_gpu: Any = types.SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device=None: 0,
        get_active_torch_device=lambda: torch.device("cpu"),
    )
    triton.runtime.driver.set_active(no_gpu)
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
    for name, function in functions.items():
        setattr(libdevice, name, through_torch(function))

    # It holds bfloat16 as bits, which it truncates to, and converts to few other types.
    plain_cast = builder.cast_impl

    def cast(self: Any, value: Any, to: Any) -> Any:
        if value.dtype.scalar == tl.bfloat16:
            value = Handle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)
        if to.scalar == tl.bfloat16:
            return Handle(torch.tensor(value.data).bfloat16().view(torch.uint16).numpy(), tl.bfloat16)
        return plain_cast(self, value, to)

    builder.cast_impl = cast  # pyright: ignore
    builder.get_bf16 = lambda self, value: cast(self, self.get_fp32(value), tl.bfloat16)  # pyright: ignore

    # It would round a float argument to float32, where a GPU is passed a float64.
    plain_argument = interpreter._implicit_cvt
    interpreter._implicit_cvt = lambda arg: (
        tl.tensor(Handle(np.array([arg]), tl.float64), tl.float64) if isinstance(arg, float) else plain_argument(arg)
    )

    # Triton 3.6 makes loop bounds in a way that numpy 2.4 refuses.
    plain_patch = interpreter._patch_lang_tensor

    def patch_tensor(tensor: Any, scope: Any) -> None:
        plain_patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_tensor
