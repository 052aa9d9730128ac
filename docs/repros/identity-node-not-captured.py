# Compiled autograd cannot capture an Identity node, as after saved-tensor hooks and forward mode
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
from torch.autograd import forward_ad

def model(x1):
    with torch.autograd.graph.saved_tensors_hooks(lambda t: [t.detach()], lambda packed: packed[0]):
        t1 = x1 * 2
    def body1(t2):
        t3 = t2.square()
        return t3

    with forward_ad.dual_level():
        t4, t5 = forward_ad.unpack_dual(body1(forward_ad.make_dual(t1.clone(), 2 * t1)))
    return t5


def run(model):
    x1 = torch.tensor(-1.492, dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor(-1.889, dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(compiler(model))
except Exception as error:
    if 'compiled_args not implemented: torch::autograd::Identity' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
