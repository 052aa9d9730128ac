# Inductor cannot order the strides of a convolution with dynamic shapes
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch.nn.functional as F

def model(x1, x2):
    t1 = F.conv_transpose2d(x2, x1)
    return t1


def run(model):
    x1 = torch.tensor([[[[-3.0, -1.0]]], [[[-1.0, -2.0]]]], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([[[-1.0, -3.0, 0.0], [-3.0, -1.0, 2.0]], [[1.0, -3.0, -3.0], [-2.0, -1.0, 2.0]]], dtype=torch.float64).requires_grad_()
    out = model(x1, x2)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="inductor", dynamic=True)
    run(compiler(model))
except Exception as error:
    if 'cannot determine truth value of Relational:' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
