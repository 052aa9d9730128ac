# With a base and its slice as inputs and the base written, a returned view of the slice points at the wrong place
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1, t1):
    x1.mul_(2)
    t2 = t1[0]
    return t2


def run(model):
    x1_leaf = torch.tensor([[-1.492, -0.568], [-0.56, -1.32], [1.265, 0.302]], dtype=torch.float64).requires_grad_()
    x1 = x1_leaf.clone()
    t1 = x1[1:]
    out = model(x1, t1)
    return out


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
