"""Ops that a user defines. No backward here is the true derivative, so that ignoring it shows."""

from ..op import Op

JAX_WITH_SLOPE = """\
def with_slope(x, value, slope):
    fixed = jax.lax.stop_gradient
    return fixed(value) + fixed(slope) * (x - fixed(x))"""

WAVE = """\
@torch.library.custom_op("demo::wave", mutates_args=())
def wave(t: torch.Tensor) -> torch.Tensor:
    return t.sin().contiguous()


wave.register_fake(lambda t: t.new_empty(t.shape))
keep_input = lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
formula = lambda ctx, g: g * ctx.saved_tensors[0]
wave.register_autograd(formula, setup_context=keep_input)"""
# What an earlier run had in its place, and the way back.
WAVE_EDITS = (
    "wave.register_autograd(lambda ctx, g: -g, setup_context=keep_input)",
    "wave.register_autograd(formula, setup_context=keep_input)",
)

NEGATE = """\
@torch.library.custom_op("demo::negate_", mutates_args=("t",))
def negate_(t: torch.Tensor) -> None:
    t.neg_()"""

_DIRTYING = """\
class {name}(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t):
        ctx.mark_dirty(t)
        {rest}

    @staticmethod
    def backward(ctx, g):
        return g * 3"""

# Dynamo cannot trace a kernel in Triton's interpreter, so it is inside a custom op.
KERNEL = """\
import triton
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction


def scale_kernel(source, result, count, factor: tl.constexpr):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(result + at, factor * tl.load(source + at, at < count), at < count)


@torch.library.custom_op("demo::kernel_scale", mutates_args=())
def kernel_scale(t: torch.Tensor, factor: int) -> torch.Tensor:
    source, result = t.double().contiguous(), t.new_empty(t.shape, dtype=torch.float64)
    kernel = triton.jit(scale_kernel) if t.is_cuda else InterpretedFunction(scale_kernel)
    kernel[(triton.cdiv(t.numel(), 512),)](source, result, t.numel(), factor)
    return result.to(t.dtype)


kernel_scale.register_fake(lambda t, factor: t.new_empty(t.shape))
kernel_scale.register_autograd(lambda ctx, g: (kernel_scale(g, 3), None))"""


def dirtying(name: str, function: str, *rest: str) -> Op:
    return Op(
        name,
        function + ".apply({0})",
        "with_slope({0}, {0} + 1, 3.0)",
        kind="write",
        stand_in="{0}.add_(1)",
        exact=True,
        stops_gradient=True,
        torch_prelude=(_DIRTYING.format(name=function, rest="\n        ".join(rest)),),
        jax_prelude=(JAX_WITH_SLOPE,),
    )


OPS = [
    Op(
        "library_op",
        "wave({0})",
        "with_slope({0}, jnp.sin({0}), {0})",
        stand_in="{0}.sin().contiguous()",
        stops_gradient=True,
        torch_prelude=(WAVE,),
        jax_prelude=(JAX_WITH_SLOPE,),
    ),
    Op(
        "library_op_",
        "negate_({0})",
        "-{0}",
        kind="write",
        accepts=lambda tensor: not tensor.requires_grad,
        stand_in="{0}.neg_()",
        exact=True,
        torch_prelude=(NEGATE,),
    ),
    # Dynamo does not see that `add_` returns its operand, so it breaks the graph at the first and traces the second.
    dirtying("mark_dirty", "Bump", "return t.add_(1)"),
    dirtying("mark_dirty_traced", "Increment", "t.add_(1)", "return t"),
    Op(
        "triton_kernel",
        "kernel_scale({0}, 2)",
        "with_slope({0}, {0} * 2, 3.0)",
        stand_in="({0} * 2).contiguous()",
        exact=True,
        stops_gradient=True,
        torch_prelude=(KERNEL,),
        jax_prelude=(JAX_WITH_SLOPE,),
    ),
]
