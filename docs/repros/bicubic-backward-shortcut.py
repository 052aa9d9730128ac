# For a scale that leaves the size unchanged, eager's bicubic forward resamples and its backward copies
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

def model(x1):
    t1 = F.interpolate(x1, mode='bicubic', scale_factor=(1.1, 1.1))
    return t1


def run(model):
    x1 = torch.tensor([[[[-3.0, -1.0], [-1.0, -2.0]], [[2.0, 1.0], [0.0, -2.0]]]], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([[[[-2.0, 1.0], [2.0, -1.0]], [[1.0, 1.0], [2.0, 3.0]]]], dtype=torch.float64))
    return x1.grad


expected = torch.tensor([[[[-1.7838267804936605, 0.8677157737318253],
        [1.7838267804936587, -0.8677157737318244]],
        [[1.4582959036770766, 1.1785842616121813],
        [2.0946952683740148, 2.2684245663367273]]]], dtype=torch.float64)
actual = run(model)
print("expected (JAX):", expected)
print("actual (eager):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
