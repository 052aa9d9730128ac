# Dynamo sets an input's hook only after the graph has run, so a hook from before an in-place write gets the gradient of the written value
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1, x2):
    x1.register_hook(lambda g: g * 2)
    x1.add_(x2)
    return x1


def run(model):
    x1_leaf = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([-1.0, -3.0], dtype=torch.float64).requires_grad_()
    x1 = x1_leaf.clone()
    out = model(x1, x2)
    out_cotangent = torch.tensor([-2.0, 1.0], dtype=torch.float64)
    x1_cotangent = torch.tensor([2.0, 3.0], dtype=torch.float64)
    torch.autograd.backward([out, x1], [out_cotangent, x1_cotangent])
    return x2.grad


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
