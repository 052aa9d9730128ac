# With fallback_random, Inductor swaps the draws of rrelu and of a later checkpoint
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
import torch._inductor.config

def model(x1, x2):
    t1 = F.rrelu(x2.contiguous(), training=True)
    t2 = t1.square()
    def block1(x1):
        t3 = x1 * torch.rand(x1.shape, dtype=x1.dtype, device=x1.device)
        return t3

    t3 = checkpoint(block1, x1, use_reentrant=False)
    return t3, t2


def run(model):
    x1 = torch.tensor([-3.0, -1.0, -1.0], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([-1.0, -3.0], dtype=torch.float64).requires_grad_()
    torch.manual_seed(0)
    out1, out2 = model(x1, x2)
    return out1


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
with torch._inductor.config.patch(fallback_random=True):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
