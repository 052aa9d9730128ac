# When a value that was reshaped in place is returned beside a view of it, AOTAutograd applies the reshape to that view twice
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    t1 = x1 * 2
    t2 = t1.transpose_(0, 1)
    t3 = t2[0]
    return t2, t3


def run(model):
    x1 = torch.tensor([[-0.091, 1.412], [0.77, 1.477]], dtype=torch.float64).requires_grad_()
    out1, out2 = model(x1)
    return out2


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
