# When a later autograd.Function returns None, the traced backward of fused attention uses results that its kernel leaves undefined
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t1):
        return t1

    @staticmethod
    def backward(ctx, g1):
        return None


def model(x1):
    t1 = F.scaled_dot_product_attention(x1, x1, x1)
    t2 = Custom1.apply(t1)
    return t2


def run(model):
    x1 = torch.tensor([[[[-3.0, -1.0, -1.0, -2.0],
        [2.0, 1.0, 0.0, -2.0],
        [0.0, 0.0, 2.0, 1.0],
        [0.0, -1.0, 2.0, -1.0]],
        [[0.0, -3.0, -1.0, -2.0],
        [-2.0, -2.0, -1.0, -3.0],
        [0.0, 1.0, -2.0, -2.0],
        [2.0, -2.0, 3.0, -3.0]]],
        [[[-2.0, -3.0, -1.0, -2.0],
        [-3.0, 3.0, -3.0, -3.0],
        [2.0, 1.0, -2.0, 0.0],
        [3.0, -1.0, -1.0, 2.0]],
        [[-2.0, 0.0, 0.0, -3.0],
        [-1.0, 0.0, -1.0, -3.0],
        [-1.0, 2.0, -1.0, 1.0],
        [2.0, -2.0, 0.0, -1.0]]]], dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if 'Expected a proper Tensor but got None' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
