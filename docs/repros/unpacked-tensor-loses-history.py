# With create_graph, compiled autograd drops the second-order gradient through a tensor saved by a checkpoint or by hooks
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
from torch.utils.checkpoint import checkpoint

def model(x1):
    def block1(x1):
        t1 = x1.square()
        return t1

    t1 = checkpoint(block1, x1, use_reentrant=False)
    return t1


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out_cotangent = torch.tensor([-2.0, 1.0], dtype=torch.float64)
    grads = torch.autograd.grad([out], [x1], [out_cotangent], allow_unused=True, create_graph=True)
    ((out * out_cotangent).sum() + sum(g.square().sum() for g in grads if g is not None)).backward()
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
try:
    with torch._dynamo.compiled_autograd._enable(compiler):
        actual = run(model)
except RuntimeError as error:
    if not any(refusal in str(error) for refusal in ['does not currently support double backward', 'does not currently support higher order gradients', 'compiled_autograd does not support create_graph', 'compiled with non-empty donated buffers']):
        raise
    print("a clear refusal is right:", error)
    sys.exit(0)
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
