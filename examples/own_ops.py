"""An op, a Function and a Triton kernel of your own: gradsift fuzz --ops examples/own_ops.py"""

import torch
import triton
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction


@torch.library.custom_op("example::gate", mutates_args=())
def gate(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return (x * y.tanh()).contiguous()


def gate_backward(ctx, g):
    x, y = ctx.saved_tensors
    return g * y.tanh(), g * x * (1 - y.tanh() ** 2)


gate.register_fake(lambda x, y: x.new_empty(x.shape))
gate.register_autograd(gate_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs))


def gate_in_jax(x, y):
    import jax.numpy as jnp

    return x * jnp.tanh(y)


class Centre(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x - x.mean(-1, keepdim=True)

    @staticmethod
    def backward(ctx, g):
        return g - g.mean(-1, keepdim=True)


def triple_kernel(source, result, count):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(result + at, 3 * tl.load(source + at, at < count), at < count)


# Dynamo cannot trace a kernel in Triton's interpreter, so it is inside a custom op.
@torch.library.custom_op("example::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    result = x.new_empty(x.shape)
    kernel = triton.jit(triple_kernel) if x.is_cuda else InterpretedFunction(triple_kernel)
    kernel[(triton.cdiv(x.numel(), 512),)](x.contiguous(), result, x.numel())
    return result


triple.register_fake(lambda x: x.new_empty(x.shape))
triple.register_autograd(lambda ctx, g: triple(g))

GRADSIFT_OPS = {
    "gate": {"torch": gate, "jax": gate_in_jax, "operands": 2, "lacks": ["autocast"]},
    "centre": {"torch": Centre.apply, "min_rank": 1},
    "triple": {
        "torch": triple,
        "jax": lambda x: 3 * x,
        "reference": lambda x: (3 * x).contiguous(),
        "lacks": ["bfloat16", "autocast"],
    },
}
