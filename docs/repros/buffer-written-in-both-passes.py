# With a backend that keeps input writes out of the graph, the partitioner fails on a buffer that an autograd.Function updates in both passes
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x1, buf1):
        buf1.add_(x1.detach().sum())
        ctx.save_for_backward(buf1)
        return x1

    @staticmethod
    def backward(ctx, g1):
        (buf1,) = ctx.saved_tensors
        buf1.add_(g1.detach().sum())
        return g1, None


def model(x1, buf1):
    t1 = Custom1.apply(x1, buf1)
    return t1


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    buf1 = torch.tensor([-1.0], dtype=torch.float64)
    out = model(x1, buf1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager_decomp_partition")
    run(compiler(model))
except Exception as error:
    if 'was invalid, but is output' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
