# Compiled autograd fails on an eager reentrant checkpoint whose arguments went through saved-tensor hooks
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
from torch.utils.checkpoint import checkpoint

def model(x1):
    def block1(x1):
        t1 = x1.sin()
        return t1

    t1 = checkpoint(block1, x1, use_reentrant=True)
    return t1


def run(model):
    x1 = torch.tensor([[-1.492, -0.568, -0.56], [-1.32, 1.265, 0.302]], dtype=torch.float64).requires_grad_()
    saved = []
    pack = lambda t: saved.append(t.detach()) or len(saved) - 1
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda at: saved[at]):
        out = model(x1)
    out_cotangent = torch.tensor([[-1.889, -0.123, 1.133], [-0.749, 0.184, -0.12]], dtype=torch.float64)
    out.backward(out_cotangent)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(model)
except Exception as error:
    if 'none of output has requires_grad=True, this checkpoint' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
