# AOTAutograd traces the backward of an output that nobody differentiates, and so raises eager's error for a third derivative of triplet_margin_loss
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

def model(x1, x2):
    def body1(t1):
        t2 = F.triplet_margin_loss(t1, x1, x1)
        t3 = torch.special.modified_bessel_i1(t2)
        return t3.sum()

    t4 = torch.func.hessian(body1)(x1)
    return t4, x2


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor(-0.373, dtype=torch.float64).requires_grad_()
    out1, out2 = model(x1, x2)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if 'one of the variables needed for gradient computation has been modified by an inplace operation:' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
