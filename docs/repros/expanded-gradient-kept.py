# Inductor with compiled autograd leaves an expanded tensor as .grad when an input is overwritten with its own sum
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch

def model(x1):
    t1 = x1.sum()
    x1.copy_(t1)
    return t1


def run(model):
    x1_leaf = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    x1 = x1_leaf.clone()
    out = model(x1)
    out_cotangent = torch.tensor(-2.0, dtype=torch.float64)
    x1_cotangent = torch.tensor([2.0, 3.0], dtype=torch.float64)
    torch.autograd.backward([out, x1], [out_cotangent, x1_cotangent])
    return None if x1_leaf.grad is None else [stride for stride, size in zip(x1_leaf.grad.stride(), x1_leaf.grad.shape) if size > 1]


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
with torch._dynamo.compiled_autograd._enable(compiler):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (actual == expected):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
