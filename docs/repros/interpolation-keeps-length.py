# For a scale that leaves a length unchanged, eager interpolation copies that axis and compiled code resamples it
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

def model(x1):
    t1 = F.interpolate(x1, mode='trilinear', scale_factor=(1.1, 1.2, 0.7))
    return t1


def run(model):
    x1 = torch.tensor([[[[[-3.0, -1.0],
        [-1.0, -2.0]],
        [[2.0, 1.0],
        [0.0, -2.0]]]],
        [[[[0.0, 0.0],
        [2.0, 1.0]],
        [[0.0, -1.0],
        [2.0, -1.0]]]]], dtype=torch.float64).requires_grad_()
    out = model(x1)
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
