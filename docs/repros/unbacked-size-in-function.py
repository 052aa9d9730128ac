# Dynamo fails on a size that depends on the data inside the forward of an autograd.Function
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._dynamo.config

def routed(x, chosen, expert):
    (rows,) = chosen.nonzero(as_tuple=True)
    return x.index_add(0, rows, expert(x[rows]))


class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x1):
        t1 = routed(x1, x1.flatten(1).sum(1) > 0.0005, lambda rows: (rows @ x1))
        return t1

    @staticmethod
    def backward(ctx, g1):
        return g1


def model(x1):
    t2 = Custom1.apply(x1)
    return t2


def run(model):
    x1 = torch.tensor([[-3.0, -1.0], [-1.0, -2.0]], dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        with torch._dynamo.config.patch(capture_scalar_outputs=True):
            run(compiler(model))
except Exception as error:
    if 'PendingUnbackedSymbolNotFound: Pending unbacked symbols {' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
