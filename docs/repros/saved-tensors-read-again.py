# At a graph break in a backward, Dynamo reads ctx.saved_tensors again, and fails if that backward has written one of them
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x1, buf1):
        ctx.save_for_backward(buf1, x1)
        return x1

    @staticmethod
    def backward(ctx, g1):
        buf1, x1 = ctx.saved_tensors
        buf1.add_(g1.detach().sum())
        torch._dynamo.graph_break()
        t1 = x1 * 2
        t1.mul_(2)
        return g1, None


def forward(buf1, x1):
    t2 = Custom1.apply(x1, buf1)
    return t2


def model(buf1, x1, out_cotangent):
    out = forward(buf1, x1)
    ((out * out_cotangent).sum()).backward()
    return out.detach()


def run(model):
    buf1 = torch.tensor([-3.0], dtype=torch.float64)
    x1 = torch.tensor([-1.0, -3.0], dtype=torch.float64).requires_grad_()
    out = model(buf1, x1, torch.tensor([-2.0, 1.0], dtype=torch.float64))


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
