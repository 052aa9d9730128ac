# AOTAutograd fails an internal assertion on a write through as_strided to a transposed input
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    t1 = x1.as_strided((2,), (1,))
    t1.mul_(2)
    return t1


def run(model):
    x1_leaf = torch.tensor([[-3.0, -1.0], [-1.0, -2.0]], dtype=torch.float64).mT.contiguous().mT.requires_grad_()
    x1 = x1_leaf.clone()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if 'INTERNAL ASSERT FAILED at' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
