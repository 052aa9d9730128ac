# With symbolic strides, forward mode in an allow_in_graph function asks for a concrete storage offset
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

@torch.compiler.allow_in_graph
def marked1(x2, x1):
    def body1(t1):
        t2 = x1 + t1
        return t2

    t3, t4 = torch.func.jvp(body1, (x2,), (2 * x2,))
    return t4


def model(x1, x2):
    t4 = marked1(x2, x1)
    return t4


def run(model):
    # An earlier call.
    x1 = torch.tensor([[-0.031, -1.007], [-1.315, -1.101]], dtype=torch.float64).mT.contiguous().mT.requires_grad_()
    x2 = torch.tensor(0.72, dtype=torch.float64).requires_grad_()
    out = model(x1, x2)
    out.backward(torch.tensor([[1.515, -1.593], [-1.158, 1.922]], dtype=torch.float64))
    earlier = [t if t is None else t.detach().clone() for t in [out, x1.grad, x2.grad]]

    x1 = torch.tensor([[-1.492, -0.568], [-0.56, -1.32]], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor(-0.373, dtype=torch.float64).requires_grad_()
    out = model(x1, x2)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager", dynamic=True)
    run(compiler(model))
except Exception as error:
    if 'Cannot call storage_offset' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
