# A written value that is returned twice comes back with two histories, so a write to one leaves the gradient of the other
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch.nn.functional as F

def model(x1, x2):
    t1 = F.layer_norm(x1, x1.shape[-1:], x2, x2)
    t2 = t1.reshape(1, -1)
    t2.sin_()
    t3 = t1.contiguous()
    return t1, t3


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([-1.0, -3.0], dtype=torch.float64).requires_grad_()
    x3 = torch.tensor([3.0], dtype=torch.float64).requires_grad_()
    out1, out2 = model(x1, x2)
    out2[[1]] = x3
    out1_cotangent = torch.tensor([-2.0, 1.0], dtype=torch.float64)
    out2_cotangent = torch.tensor([2.0, 3.0], dtype=torch.float64)
    torch.autograd.backward([out1, out2], [out1_cotangent, out2_cotangent])
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
try:
    actual = run(compiler(model))
except RuntimeError as error:
    if not any(refusal in str(error) for refusal in ['has been modified by an inplace operation']):
        raise
    print("a clear refusal is right:", error)
    sys.exit(0)
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not ((torch.allclose(actual, expected, rtol=1e-09, atol=0) or (actual - expected).abs().max() <= 3.55e-20)):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
