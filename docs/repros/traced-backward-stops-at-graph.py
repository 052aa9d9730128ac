# With trace_autograd_ops, backward() does nothing when no input of its graph is a leaf
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._dynamo.config

def forward(x1):
    return x1


def model(x1, out_cotangent):
    out = forward(x1)
    ((out * out_cotangent).sum()).backward()
    return out.detach()


def run(model):
    x1_leaf = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    x1 = x1_leaf.clone()
    out = model(x1, torch.tensor([-2.0, 1.0], dtype=torch.float64))
    return x1_leaf.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="eager")
with torch._dynamo.config.patch(trace_autograd_ops=True):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (actual is not None and torch.allclose(actual, expected, rtol=0, atol=0)):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
