# Inductor fuses written-out attention whose softmax is over another dimension
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch

def model(x1):
    t1 = (x1 @ x1.transpose(-2, -1) / 2.0).softmax(-3) @ x1
    return t1


def run(model):
    x1 = torch.tensor([[[[-3.0, -1.0], [-1.0, -2.0]]]], dtype=torch.float64).requires_grad_()
    out = model(x1)
    return out


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
