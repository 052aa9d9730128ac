# Compiled autograd fails an internal assertion on the symbolic sizes in the backward of an eager interpolation
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

def model(x1):
    t1 = F.interpolate(x1, mode='trilinear', scale_factor=(1.0, 1.0, 1.1))
    return t1


def run(model):
    x1 = torch.tensor([[[[[-3.0, -1.0], [-1.0, -2.0]], [[2.0, 1.0], [0.0, -2.0]]]]], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([[[[[-2.0, 1.0], [2.0, -1.0]], [[1.0, 1.0], [2.0, 3.0]]]]], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(torch.compile(model, backend="eager"))
except Exception as error:
    if 'INTERNAL ASSERT FAILED at' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
