# Eager's gradient of the forward derivative of layer_norm is wrong
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

def model(x1):
    def body1(t1):
        t2 = F.layer_norm(t1, t1.shape[-1:], x1, x1)
        return t2

    t3, t4 = torch.func.jvp(body1, (x1,), (2 * x1,))
    return t4


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([-1.889, -0.123], dtype=torch.float64))
    return x1.grad


expected = torch.tensor([-0.00038037919021594035, 0.0005458442208361447], dtype=torch.float64)
actual = run(model)
print("expected (JAX):", expected)
print("actual (eager):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-12):
    sys.exit(1)
