# Compiled autograd loses the gradient that passes a hook that returns None
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

watched = []


def model(buf1, x1):
    t1 = x1 + buf1
    t1.register_hook(lambda g: watched.append((1, g.clone())))
    return t1


def run(model):
    buf1 = torch.tensor([-3.0], dtype=torch.float64)
    x1 = torch.tensor([-1.0, -3.0], dtype=torch.float64).requires_grad_()
    out = model(buf1, x1)
    out.backward(torch.tensor([-2.0, 1.0], dtype=torch.float64))
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
with torch._dynamo.compiled_autograd._enable(compiler):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (actual is not None and torch.allclose(actual, expected, rtol=0, atol=0)):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
