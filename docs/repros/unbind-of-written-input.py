# The result of unbind on an input that the model has written is returned as a copy
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1, c1):
    c1.add_(x1)
    t1 = c1.unbind(0)[0]
    return t1


def run(model):
    x1 = torch.tensor([-3.0], dtype=torch.float64).requires_grad_()
    c1 = torch.tensor([-1.0, -3.0], dtype=torch.float64)
    out = model(x1, c1)
    out_cotangent = torch.tensor(-2.0, dtype=torch.float64)
    c1_cotangent = torch.tensor([2.0, 3.0], dtype=torch.float64)
    torch.autograd.backward([out, c1], [out_cotangent, c1_cotangent])
    return out.untyped_storage().data_ptr() == c1.untyped_storage().data_ptr()


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (actual == expected):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
