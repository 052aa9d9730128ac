# A hook reads its closure's variable as it was when the hook was set
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    t1 = x1 * 2
    t1_factor = 3
    t1.register_hook(lambda g: g * t1_factor)
    t1_factor = -2
    return t1


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([-2.0, 1.0], dtype=torch.float64))
    return x1.grad


expected = run(model)
compiler = torch.compile(backend="eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
sys.exit(0 if torch.allclose(actual, expected, rtol=1e-09, atol=1e-09) else 1)
