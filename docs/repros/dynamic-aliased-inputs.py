# AOTAutograd fails on a write to aliased inputs whose dynamic sizes have been specialized to constants
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(c1, x1, x2, t1):
    t2 = t1[1:]
    t2.add_(x1)
    t3 = c1 + x2
    return t3


def run(model):
    c1 = torch.tensor([-3.0, -1.0], dtype=torch.float64)
    x1 = torch.tensor([-1.0], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([[3.0, 0.0], [1.0, -2.0]], dtype=torch.float64).requires_grad_()
    t1 = c1.view_as(c1)
    torch._dynamo.maybe_mark_dynamic(c1, 0)
    torch._dynamo.maybe_mark_dynamic(x1, 0)
    torch._dynamo.maybe_mark_dynamic(x2, 0)
    torch._dynamo.maybe_mark_dynamic(t1, 0)
    out = model(c1, x1, x2, t1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if 'on tensor with symbolic' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
