# An output that is an overlapping view, as from unfold, passes back a wrong gradient
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    t1 = x1 * 2
    t2 = t1.unfold(0, 2, 1)
    return t2


def run(model):
    x1 = torch.tensor([-3.0, -1.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([[-2.0, 1.0], [2.0, -1.0]], dtype=torch.float64))
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=0, atol=0):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
