# With trace_autograd_ops, a hook that the model sets on an input is only set after the model's backward() has run
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._dynamo.config

watched = []


def forward(x1):
    x1.register_hook(lambda g: watched.append((1, g.clone())))
    return x1


def model(x1, out_cotangent):
    out = forward(x1)
    ((out * out_cotangent).sum()).backward()
    return out.detach()


def run(model):
    watched.clear()
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1, torch.tensor([-2.0, 1.0], dtype=torch.float64))
    return [t for tag, t in watched if tag == 1]


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="eager")
with torch._dynamo.config.patch(trace_autograd_ops=True):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (len(actual) == len(expected)):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
