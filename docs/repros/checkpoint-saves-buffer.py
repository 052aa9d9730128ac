# Dynamo makes a buffer that a checkpoint updates one of its arguments, and the eager backend then refuses it
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
from torch.utils.checkpoint import checkpoint

def model(buf1, x1):
    def block1(x1):
        t1 = x1.square()
        buf1.add_(x1.detach().sum())
        return t1

    t1 = checkpoint(block1, x1, use_reentrant=False)
    return t1


def run(model):
    buf1 = torch.tensor([-3.0], dtype=torch.float64)
    x1 = torch.tensor(-1.0, dtype=torch.float64).requires_grad_()
    out = model(buf1, x1)
    out.backward(torch.tensor(-2.0, dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    run(compiler(model))
except Exception as error:
    if 'one of the variables needed for gradient computation has been modified by an inplace operation:' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
