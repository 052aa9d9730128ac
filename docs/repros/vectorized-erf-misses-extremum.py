# Inductor's C++ kernels recompute gelu with another erf, find no maximum in it, and pass back no gradient
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch.nn.functional as F

def model(x1):
    t1 = F.gelu(x1, approximate='none')
    t2 = t1.amax(2, keepdim=True)
    return t2


def run(model, dtype=None):
    x1 = torch.tensor([[[-1.492, -0.568, -0.56],
        [-1.32, 1.265, 0.302]],
        [[0.043, -1.329, -0.259],
        [0.12, 1.198, 0.512]],
        [[0.206, -0.79, 1.332],
        [-0.69, 0.142, -1.818]],
        [[-0.757, -1.117, -1.188],
        [-0.919, -0.558, -1.853]]], dtype=torch.float32).to(dtype=dtype).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([[[-1.889], [-0.123]], [[1.133], [-0.749]], [[0.184], [-0.12]], [[0.948], [1.604]]], dtype=torch.float32).to(dtype=dtype))
    return x1.grad


expected = run(model, dtype=torch.float64)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
actual = run(compiler(model))
print("eager:", run(model))
print("expected (float64):", expected)
print("actual (compiled):", actual)
print("largest difference:", (actual - expected).abs().max().item())
if not torch.allclose(actual.double(), expected, rtol=2e-05, atol=1.71e-05):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
