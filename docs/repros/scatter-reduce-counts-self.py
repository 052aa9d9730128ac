# With include_self=False, the backward of scatter_reduce's amax gives an excluded element that equals the result a share of the gradient, which is lost
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    t1 = x1.scatter_reduce(0, torch.tensor((0,), device=x1.device).expand(x1.movedim(0, -1).shape).movedim(-1, 0), x1, 'amax', include_self=False)
    return t1


def run(model):
    x1 = torch.tensor([[-0.091, 1.412, 0.77], [1.477, -0.027, 2.0], [-0.745, 1.246, 1.529]], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([[-0.173, 1.734, 1.334], [-0.983, -0.576, -0.753], [1.304, -1.473, 0.883]], dtype=torch.float64))
    return x1.grad


expected = torch.tensor([[0.0, 1.734, 0.0], [-1.156, -0.576, 0.5810000000000001], [1.304, -1.473, 0.883]], dtype=torch.float64)
actual = run(model)
print("expected (JAX):", expected)
print("actual (eager):", actual)
print("largest difference:", (actual - expected).abs().max().item())
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
