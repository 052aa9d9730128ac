# A Function that marks its argument dirty in the body of a while_loop makes Dynamo mix real and fake tensors
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._dynamo.config

class Bump(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t):
        ctx.mark_dirty(t)
        return t.add_(1)

    @staticmethod
    def backward(ctx, g):
        return g * 3


def repeat(step, carry, count):
    if torch.compiler.is_compiling():
        start = torch.zeros_like(count), carry
        return torch.while_loop(lambda i, c: i < count, lambda i, c: (i + 1, step(c)), start)[1].clone()
    for _ in range(count):
        carry = step(carry)
    return carry


def model(x1, x2):
    def body1(t1):
        t2 = x2 * 2
        Bump.apply(t2)
        t3 = t2.sum()
        t4 = t1 + t3
        return t4.clone(memory_format=torch.contiguous_format)

    t5 = repeat(body1, x1.clone(memory_format=torch.contiguous_format), 1 + (x1 > 0.0005).sum() % 3)
    return t5


def run(model):
    x1 = torch.tensor([-1.492], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([-0.373, -1.794], dtype=torch.float64).requires_grad_()
    out = model(x1, x2)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        run(compiler(model))
except Exception as error:
    if "Please convert all Tensors to FakeTensors first or instantiate FakeTensorMode with 'allow_non_fa" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
