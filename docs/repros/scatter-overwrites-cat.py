# Inductor scatters in place into a tensor that is part of an earlier cat, and so changes the cat
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch

def model(x1, x2):
    t1 = x1 * 2
    t2 = torch.cat([t1, x1], 0)
    t1.index_add_(0, torch.tensor([1, 0, 1, 1], device=t1.device), x2)
    return t2, t1


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([-1.0, -3.0, 0.0, -3.0], dtype=torch.float64).requires_grad_()
    out1, out2 = model(x1, x2)
    return out1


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
