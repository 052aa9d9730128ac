# A write through an unfold with gaps zeroes the elements between its windows
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

def model(x1, x2):
    t1 = F.conv_transpose3d(x2, x1)
    t2 = t1.unfold(0, 1, 2)
    t2.mul_(2)
    return t1


def run(model):
    x1 = torch.tensor([[[[[-3.0], [-1.0]], [[-1.0], [-2.0]]], [[[2.0], [1.0]], [[0.0], [-2.0]]]]], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([[[[-1.0], [-3.0]], [[0.0], [-3.0]]]], dtype=torch.float64).requires_grad_()
    out = model(x1, x2)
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
