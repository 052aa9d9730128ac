# Compiled autograd adds the None that an autograd.Function returns to another gradient of the same tensor
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x1, x2, t1):
        t2 = x2 * 2
        t2.add_(t1)
        return x1

    @staticmethod
    def backward(ctx, g1):
        return g1, None, None


def model(x1, x2):
    t1 = x2.contiguous()
    t3 = Custom1.apply(x1, x2, t1)
    return t3


def run(model):
    x1 = torch.tensor([-3.0], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([-1.0, -3.0], dtype=torch.float64).requires_grad_()
    out = model(x1, x2)
    out.backward(torch.tensor([-2.0], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(compiler(model))
except Exception as error:
    if 'must be Tensor, not NoneType' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
