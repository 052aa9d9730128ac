# as_strided_scatter gives its first operand the gradient of the elements that were overwritten, and none for the rest
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1, x2):
    t1 = torch.as_strided_scatter(-x2.flatten(), x1, (3, 2), (2, 1), 2)
    return t1


def run(model):
    x1 = torch.tensor([[-3.0, -1.0], [-1.0, -2.0], [2.0, 1.0]], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([[-1.0, -3.0, 0.0, -3.0, -1.0], [2.0, 1.0, -3.0, -3.0, -2.0]], dtype=torch.float64).requires_grad_()
    out = model(x1, x2)
    out.backward(torch.tensor([-2.0, 1.0, 2.0, -1.0, 1.0, 1.0, 2.0, 3.0, -2.0, -2.0], dtype=torch.float64))
    return x2.grad


expected = torch.tensor([[2.0, -1.0, -0.0, -0.0, -0.0], [-0.0, -0.0, -0.0, 2.0, 2.0]], dtype=torch.float64)
actual = run(model)
print("expected (JAX):", expected)
print("actual (eager):", actual)
if not torch.allclose(actual, expected, rtol=0, atol=0):
    sys.exit(1)
