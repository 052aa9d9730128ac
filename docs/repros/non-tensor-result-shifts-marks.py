# When an autograd.Function returns a number before its tensors, Dynamo misplaces mark_non_differentiable, and a gradient passes through the marked result
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x1):
        t1 = x1.sin()
        t2 = -x1
        ctx.mark_non_differentiable(t2)
        return 7, t1, t2

    @staticmethod
    def backward(ctx, _, g1, g3):
        t6 = g1 + g3
        return t6


def model(x1):
    _, t3, t5 = Custom1.apply(x1)
    t7 = t3 + t5
    return t7


def run(model):
    x1 = torch.tensor([[-1.492, -0.568, -0.56], [-1.32, 1.265, 0.302]], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([[-1.889, -0.123, 1.133], [-0.749, 0.184, -0.12]], dtype=torch.float64))
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
