# Inductor's as_strided reads other elements when its operand is a slice of a value that is not yet in a buffer
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch

def model(x1):
    t1 = x1.repeat(1, *[1] * x1.dim())
    t2 = t1[:, 2:3:2]
    t3 = t2.as_strided((1, 1), (2, 3))
    return t3


def run(model):
    x1 = torch.tensor([-3.0, -1.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1)
    return out


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=0, atol=0):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
