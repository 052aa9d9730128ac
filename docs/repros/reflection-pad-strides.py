# Reflection padding of an unbatched channels-last volume has other strides than its meta function says
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

def model(x1, x2, x3):
    t1 = F.pad(x1, (0, -1, -1, 1, 0, 0), 'reflect')
    t2 = F.linear(t1, x2, x3)
    return t2


def run(model):
    x1 = torch.tensor([[[[-3.0, -1.0], [-1.0, -2.0]], [[2.0, 1.0], [0.0, -2.0]]]], dtype=torch.float64).contiguous(memory_format=torch.channels_last).requires_grad_()
    x2 = torch.tensor([[-1.0]], dtype=torch.float64).requires_grad_()
    x3 = torch.tensor([3.0], dtype=torch.float64).requires_grad_()
    out = model(x1, x2, x3)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if "view size is not compatible with input tensor's size and stride (at least one dimension spans ac" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
