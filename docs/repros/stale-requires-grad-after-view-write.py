# After a write through a view gives its base a history, Dynamo runs an autograd.Function on the base without its backward
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, c1):
        t2 = c1 * 2
        return t2

    @staticmethod
    def backward(ctx, g1):
        return g1


def model(x1, c1):
    t1 = c1.view_as(c1)
    t1.add_(x1)
    t3 = Custom1.apply(c1)
    return t3


def run(model):
    x1 = torch.tensor(-3.0, dtype=torch.float64).requires_grad_()
    c1 = torch.tensor([-1.0, -3.0], dtype=torch.float64)
    out = model(x1, c1)
    out_cotangent = torch.tensor([-2.0, 1.0], dtype=torch.float64)
    c1_cotangent = torch.tensor([2.0, 3.0], dtype=torch.float64)
    torch.autograd.backward([out, c1], [out_cotangent, c1_cotangent])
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
