# Inductor gives the overhanging window of an average pool too small a gradient
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch.nn.functional as F

def model(x1):
    t1 = F.avg_pool2d(x1, kernel_size=(3, 2), ceil_mode=True)
    return t1


def run(model):
    x1 = torch.tensor([[[-3.0, -1.0], [-1.0, -2.0]], [[2.0, 1.0], [0.0, -2.0]]], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([[[-2.0]], [[1.0]]], dtype=torch.float64))
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=5e-10):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
