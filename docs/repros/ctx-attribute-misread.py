# With compiled autograd and Inductor, a backward reads another tensor in place of one kept as an attribute of ctx
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch

class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x2, x1):
        ctx.x1 = x1
        return x2, x1

    @staticmethod
    def backward(ctx, g1, g2):
        x1 = ctx.x1
        t1 = g1 + x1
        return None, t1


def model(x1, x2):
    t2, t3 = Custom1.apply(x2, x1)
    return t3


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor(-1.0, dtype=torch.float64).requires_grad_()
    out = model(x1, x2)
    out.backward(torch.tensor([-2.0, 1.0], dtype=torch.float64))
    return x1.grad


expected = run(model)
compiler = torch.compile(backend="inductor")
with torch._dynamo.compiled_autograd._enable(compiler):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
sys.exit(0 if torch.allclose(actual, expected, rtol=1e-09, atol=1e-09) else 1)
