# Eager's antialiased interpolation to a single column fills every row with the first
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

def model(x1):
    t1 = F.interpolate(x1, mode='bilinear', antialias=True, size=(3, 1))
    return t1


def run(model):
    x1 = torch.tensor([[[[-1.492], [-0.568]]]], dtype=torch.float64).requires_grad_()
    out = model(x1)
    return out


expected = torch.tensor([[[[-1.492], [-1.03], [-0.568]]]], dtype=torch.float64)
actual = run(model)
print("expected (JAX):", expected)
print("actual (eager):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
