# With trace_autograd_ops, AOTAutograd's backward() skips the hooks of its inputs
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._dynamo.config

def forward(x1):
    t1 = -x1
    return t1


def model(x1, out_cotangent):
    out = forward(x1)
    ((out * out_cotangent).sum()).backward()
    return out.detach()


def run(model):
    x1 = torch.tensor([[-1.492, -0.568, -0.56], [-1.32, 1.265, 0.302]], dtype=torch.float64).requires_grad_()
    x1.register_hook(lambda g: g * 3)
    out = model(x1, torch.tensor([[-1.889, -0.123, 1.133], [-0.749, 0.184, -0.12]], dtype=torch.float64))
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
with torch._dynamo.config.patch(trace_autograd_ops=True):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
