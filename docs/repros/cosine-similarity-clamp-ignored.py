# Where a norm is below eps, cosine_similarity's gradient is not the derivative of its value
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

def model(x1, x2):
    t1 = F.cosine_similarity(x2, x1, dim=0, eps=0.5003)
    return t1


def run(model):
    x1 = torch.tensor([-0.091, 1.412], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([[1.373, -1.661], [0.885, 1.56]], dtype=torch.float64).requires_grad_()
    out = model(x1, x2)
    out.backward(torch.tensor([-0.173, 1.734], dtype=torch.float64))
    return x1.grad


expected = torch.tensor([-0.4779889042033375, 2.220446049250313e-16], dtype=torch.float64)
actual = run(model)
print("expected (JAX):", expected)
print("actual (eager):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=4.77e-10):
    sys.exit(1)
