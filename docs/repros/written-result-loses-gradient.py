# An autograd.Function whose forward updates its own result in place passes back zeros
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x1):
        t1 = x1 * 2
        t1.mul_(2)
        return t1

    @staticmethod
    def backward(ctx, g1):
        return g1


def model(x1):
    t2 = Custom1.apply(x1)
    return t2


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([-2.0, 1.0], dtype=torch.float64))
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=0, atol=0):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
