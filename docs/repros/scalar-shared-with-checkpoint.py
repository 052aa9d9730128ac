# Dynamo fails on a dynamic Python float that is first used in a checkpoint and again after it
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
from torch.utils.checkpoint import checkpoint

def model(x1, s1):
    def block1(x1, s1):
        t1 = x1 * s1
        return t1

    t1 = checkpoint(block1, x1, s1, use_reentrant=False)
    t2 = x1 + s1
    return t1, t2


def call1(model):
    x1 = torch.tensor([[-1.492, -0.568, -0.56], [-1.32, 1.265, 0.302]], dtype=torch.float64).requires_grad_()
    s1 = torch.tensor(-0.373, dtype=torch.float64).item()
    out1, out2 = model(x1, s1)
    out1_cotangent = torch.tensor([[-1.889, -0.123, 1.133], [-0.749, 0.184, -0.12]], dtype=torch.float64)
    out2_cotangent = torch.tensor([[0.403, 1.47, -1.244], [1.487, -1.108, 0.402]], dtype=torch.float64)
    torch.autograd.backward([out1, out2], [out1_cotangent, out2_cotangent])


def run(model):
    x1 = torch.tensor([[-0.031, -1.007, -1.315], [-1.101, 1.026, -1.58]], dtype=torch.float64).requires_grad_()
    s1 = torch.tensor(0.72, dtype=torch.float64).item()
    out1, out2 = model(x1, s1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    call1(compiler(model))
    run(compiler(model))
except Exception as error:
    if "' does not belong to this Graph, but was used as an arg" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
