# AOTAutograd fails on a write through a view that was reshaped in place
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1, c1):
    t1 = c1.view_as(c1)
    t2 = t1.squeeze_()
    t3 = t2.unsqueeze(0)
    t3.index_add_(2, torch.tensor([1, 1, 0], device=t3.device), x1)
    return t3


def run(model):
    x1 = torch.tensor([[[-3.0, -1.0, -1.0], [-2.0, 2.0, 1.0]]], dtype=torch.float64).requires_grad_()
    c1 = torch.tensor([[[-1.0, -3.0]], [[0.0, -3.0]]], dtype=torch.float64)
    out = model(x1, c1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if 'expand: the requested shape has too few dimensions!' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
