# A backward that branches on its cotangent's contiguity always takes the contiguous branch
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x1):
        return x1

    @staticmethod
    def backward(ctx, g1):
        t1 = g1 * (3 if g1.is_contiguous() else 2)
        return t1


def model(x1):
    t2 = Custom1.apply(x1)
    t3 = -t2
    t4 = t2.sum()
    return t4


def run(model):
    x1 = torch.tensor([[-1.492, -0.568, -0.56], [-1.32, 1.265, 0.302]], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor(-1.889, dtype=torch.float64))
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
