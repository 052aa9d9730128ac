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


def run(model, dtype=None):
    x1 = torch.tensor([-0.091, 1.412], dtype=torch.bfloat16).to(dtype=dtype).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor(-0.173, dtype=torch.bfloat16).to(dtype=dtype))
    return x1.grad


expected = run(model, dtype=torch.float64)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
actual = run(compiler(model))
print("eager:", run(model))
print("expected (float64):", expected)
print("actual (compiled):", actual)
if not ((torch.allclose(actual.double(), expected, rtol=0.03, atol=0.00133) or (actual - expected).abs().max() <= 0.00891)):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
