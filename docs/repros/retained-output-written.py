# After a graph break on retain_grad, a write to that tensor fails an internal assertion of autograd
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    t1 = x1 * 2
    t2 = x1 * 2
    t2.retain_grad()
    t2.mul_(2)
    return t2, t1


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out1, out2 = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if 'out != nullptr INTERNAL ASSERT FAILED at' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
