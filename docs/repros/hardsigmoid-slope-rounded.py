# Eager's backward of hardsigmoid rounds its slope to float32, also for float64
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

def model(x1):
    t1 = F.hardsigmoid(x1)
    return t1


def run(model):
    x1 = torch.tensor([0.0, -2.0], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([3.0, -2.0], dtype=torch.float64))
    return x1.grad


expected = torch.tensor([0.5, -0.3333333333333333], dtype=torch.float64)
actual = run(model)
print("expected (JAX):", expected)
print("actual (eager):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=5e-10):
    print("largest difference:", (actual - expected).abs().max().item())
    sys.exit(1)
