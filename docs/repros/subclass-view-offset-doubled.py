# A returned view of a subclass input counts the input's storage offset twice
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

from torch.testing._internal.two_tensor import TwoTensor


def two_tensor(t):
    return TwoTensor(t, -t)


def model(t1):
    t2 = t1[0]
    return t2


def run(model):
    x1 = two_tensor(torch.tensor([-0.091, 1.412, 0.77], dtype=torch.float64)).requires_grad_()
    t1 = x1[1:]
    out = model(t1)
    return getattr(out, "a", out)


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
