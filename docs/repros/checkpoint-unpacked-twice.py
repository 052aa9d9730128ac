# Compiled autograd unpacks twice what a Function saved in an eager checkpoint, and fails
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
from torch.utils.checkpoint import checkpoint

class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x1):
        ctx.save_for_backward(x1)
        return x1

    @staticmethod
    def backward(ctx, g1):
        (x1,) = ctx.saved_tensors
        return x1


def model(x1):
    def block1(x1):
        t1 = Custom1.apply(x1)
        return t1

    t1 = checkpoint(block1, x1, use_reentrant=False)
    return t1


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    x1.grad = torch.zeros_like(x1)
    out = model(x1)
    out_cotangent = torch.tensor([-2.0, 1.0], dtype=torch.float64)
    out.backward(out_cotangent, retain_graph=True)
    out.backward(out_cotangent)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(model)
except Exception as error:
    if 'CheckpointError: torch.utils.checkpoint: Unpack is being triggered for a tensor that was already' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
