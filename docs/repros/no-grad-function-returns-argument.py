# Under no_grad, Dynamo returns an autograd.Function's argument itself, which still requires a gradient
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
        return g1


def model(x1):
    with torch.no_grad():
        t1 = Custom1.apply(x1)
    return x1, t1


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out1, out2 = model(x1)
    return out2.requires_grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (actual == expected):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
