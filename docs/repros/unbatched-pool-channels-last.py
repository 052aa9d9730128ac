# Inductor hands the backward of an unbatched max_pool3d a channels-last gradient from a convolution, which it refuses
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch.nn.functional as F

def model(x1, module1):
    t1 = F.max_pool3d(x1, kernel_size=(1, 1, 3), padding=(0, 0, 1))
    t2 = module1(t1)
    return t2


def run(model):
    w1 = torch.nn.Parameter(torch.tensor([[[[-3.0, -1.0]]], [[[-1.0, -2.0]]]], dtype=torch.float64))
    x1 = torch.tensor([[[[-1.0, -3.0, 0.0, -3.0, -1.0]]], [[[2.0, 1.0, -3.0, -3.0, -2.0]]]], dtype=torch.float64).requires_grad_()
    module1 = torch.nn.Conv2d(1, 2, (1, 2), bias=False)
    module1.weight = w1
    out = model(x1, module1)
    out.backward(torch.tensor([[[[-2.0]], [[1.0]]], [[[2.0]], [[-1.0]]]], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="inductor")
    run(compiler(model))
except Exception as error:
    if 'Unsupported memory format. Supports only' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
