# Eager's backward of batch_norm gives a wrong gradient when the weight is not contiguous
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1, module1):
    t1 = module1(x1)
    return t1


def run(model):
    x1 = torch.tensor([[-3.0, -1.0, -1.0], [-2.0, 2.0, 1.0], [0.0, -2.0, 0.0]], dtype=torch.float64).requires_grad_()
    w1 = torch.nn.Parameter(torch.tensor([-1.0, -3.0, 0.0], dtype=torch.float64).repeat_interleave(2, -1)[..., ::2].detach())
    buf1 = torch.tensor([3.0, 0.0, 1.0], dtype=torch.float64)
    buf2 = torch.tensor([3.0, -3.0, 0.0], dtype=torch.float64)
    module1 = torch.nn.BatchNorm1d(3)
    module1.weight = w1
    module1.bias = w1
    module1.running_mean = buf1
    module1.running_var = buf2
    out = model(x1, module1)
    out.backward(torch.tensor([[-2.0, 1.0, 2.0], [-1.0, 1.0, 1.0], [2.0, 3.0, -2.0]], dtype=torch.float64))
    return x1.grad


expected = torch.tensor([[-0.1145308373019851, 1.6292681208143867, 0.0],
        [0.1718125778214345, -0.4073119387534492, 0.0],
        [-0.05728174051944923, -1.2219561820609401, 0.0]], dtype=torch.float64)
actual = run(model)
print("expected (JAX):", expected)
print("actual (eager):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
