# AOTAutograd skips the backward of an autograd.Function that marks a graph input as dirty
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class Increment(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t):
        ctx.mark_dirty(t)
        t.add_(1)
        return t

    @staticmethod
    def backward(ctx, g):
        return g * 3


def model(x1):
    Increment.apply(x1)
    t1 = -x1
    return t1


def run(model):
    x1_leaf = torch.tensor([[-1.492, -0.568, -0.56], [-1.32, 1.265, 0.302]], dtype=torch.float64).requires_grad_()
    x1 = x1_leaf.clone()
    out = model(x1)
    out_cotangent = torch.tensor([[-1.889, -0.123, 1.133], [-0.749, 0.184, -0.12]], dtype=torch.float64)
    x1_cotangent = torch.tensor([[0.403, 1.47, -1.244], [1.487, -1.108, 0.402]], dtype=torch.float64)
    torch.autograd.backward([out, x1], [out_cotangent, x1_cotangent])
    return x1_leaf.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
