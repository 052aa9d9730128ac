# In low precision Inductor recomputes the operand of amin unrounded, finds no minimum in it, and gives a NaN gradient
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch

def model(x1):
    t1 = x1.square()
    t2 = t1.amin(0)
    return t2


def run(model, dtype=torch.bfloat16):
    x1 = torch.tensor([-0.091, 1.412], dtype=torch.bfloat16).to(dtype).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor(-0.173, dtype=torch.bfloat16).to(dtype))
    return x1.grad


expected = run(model, dtype=torch.float64)
compiler = torch.compile(backend="inductor")
actual = run(compiler(model))
print("eager:", run(model))
print("expected (float64):", expected)
print("actual (compiled):", actual)
sys.exit(0 if torch.allclose(actual.double(), expected, rtol=0.03, atol=0.03) else 1)
