# Dynamo takes a batched product that an autograd.Function returns for a view, and refuses a write to it
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x1):
        t1 = x1 @ x1.mT
        ctx.save_for_backward(x1)
        return t1

    @staticmethod
    def backward(ctx, g1):
        (x1,) = ctx.saved_tensors
        return x1


def model(x1):
    t2 = Custom1.apply(x1)
    t2.mul_(2)
    return t2


def run(model):
    x1 = torch.tensor([[[-3.0, -1.0]]], dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    run(compiler(model))
except Exception as error:
    if 'of ApplyTemplate is a view and is being modified inplace. This view was created inside' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
