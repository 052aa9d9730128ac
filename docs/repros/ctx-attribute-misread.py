# Compiled autograd fails on a tensor that an autograd.Function keeps as an attribute of ctx
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x2, x1, buf1):
        ctx.buf1 = buf1
        return x2

    @staticmethod
    def backward(ctx, g1):
        buf1 = ctx.buf1
        t1 = g1 + buf1
        t2 = t1.sum()
        return None, t2, None


def model(buf1, x1, x2):
    t3 = Custom1.apply(x2, x1, buf1)
    return t3


def run(model):
    buf1 = torch.tensor([-3.0], dtype=torch.float64)
    x1 = torch.tensor(-1.0, dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([3.0], dtype=torch.float64).requires_grad_()
    out = model(buf1, x1, x2)
    out.backward(torch.tensor([-2.0], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(compiler(model))
except Exception as error:
    if 'list index out of range' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
