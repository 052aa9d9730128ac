# Under compiled autograd, an intermediate's hook is never called if nothing uses the gradient that passes it
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

watched = []


class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x1):
        t1 = x1 * 2
        t2 = x1 * 3
        return t2, t1

    @staticmethod
    def backward(ctx, g1, g2):
        return g2


def model(x1):
    t3, t4 = Custom1.apply(x1)
    t3.register_hook(lambda g: watched.append((1, g.clone())))
    return t3, t4


def run(model):
    watched.clear()
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out1, out2 = model(x1)
    out1_cotangent = torch.tensor([-2.0, 1.0], dtype=torch.float64)
    out2_cotangent = torch.tensor([2.0, 3.0], dtype=torch.float64)
    torch.autograd.backward([out1, out2], [out1_cotangent, out2_cotangent])
    return [t for tag, t in watched if tag == 1]


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
with torch._dynamo.compiled_autograd._enable(compiler):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (len(actual) == len(expected)):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
