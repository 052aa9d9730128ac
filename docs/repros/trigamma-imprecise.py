# Eager's second derivative of lgamma has only nine digits in float64
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    def body2(t1):
        def body1(t2):
            t3 = (t2 * t2 + 1.5).lgamma()
            return t3

        t4, t5 = torch.func.jvp(body1, (t1,), (2 * t1,))
        return t5

    t6, t7 = torch.func.jvp(body2, (x1,), (2 * x1,))
    t8 = t7.sin()
    return t8


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    out = model(x1)
    return out


expected = torch.tensor([-0.2665107836661235, 0.36830183728234084], dtype=torch.float64)
actual = run(model)
print("expected (JAX):", expected)
print("actual (eager):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=3.68e-10):
    sys.exit(1)
