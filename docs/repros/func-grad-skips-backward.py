# Compiled torch.func.grad differentiates an autograd.Function's forward, and never calls its backward
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(x1):
        t2 = x1 * 2
        return t2

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, g1):
        return g1


def forward(x1):
    t1 = Custom1.apply(x1)
    return t1


def model(x1, out_cotangent):
    def loss(x1):
        out = forward(x1)
        return (out * out_cotangent).sum(), [out]

    grads, outs = torch.func.grad(loss, (0,), has_aux=True)(x1)
    return *outs, *grads


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64)
    out, x1_grad = model(x1, torch.tensor([-2.0, 1.0], dtype=torch.float64))
    return x1_grad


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
