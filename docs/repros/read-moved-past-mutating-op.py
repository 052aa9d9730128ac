# Inductor reads an input after a custom op has mutated it, where the model read it before
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch

@torch.library.custom_op("demo::accumulate", mutates_args=("total",))
def accumulate(total: torch.Tensor, t: torch.Tensor) -> None:
    total.neg_().add_(t.sum())


def model(x1, buf1):
    t1 = x1 + buf1
    accumulate(buf1, t1.detach())
    t2 = t1 * 2
    return t2


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    buf1 = torch.tensor([-1.0], dtype=torch.float64)
    out = model(x1, buf1)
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
