# Dynamo's eager backend recomputes a checkpoint with fresh random numbers
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
from torch.utils.checkpoint import checkpoint

def model(x1):
    def block1(x1):
        t1 = x1 * torch.rand(x1.shape, dtype=x1.dtype, device=x1.device)
        return t1

    t1 = checkpoint(block1, x1, use_reentrant=False)
    return t1


def run(model):
    x1 = torch.tensor([[-1.492, -0.568, -0.56], [-1.32, 1.265, 0.302]], dtype=torch.float64).requires_grad_()
    torch.manual_seed(0)
    out = model(x1)
    out.backward(torch.tensor([[-1.889, -0.123, 1.133], [-0.749, 0.184, -0.12]], dtype=torch.float64))
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
