# A returned view that was taken under no_grad passes a gradient to its base
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    with torch.no_grad():
        t1 = x1.expand(2, *x1.shape)
    t2 = t1[0]
    return t2


def run(model):
    x1 = torch.tensor(-3.0, dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor(-2.0, dtype=torch.float64))
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (actual is None or not actual.any()):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
