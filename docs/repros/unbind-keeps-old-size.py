# Compiled autograd reuses the backward of an eager unbind for one with another number of results
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(t1):
    return t1


def run(model):
    # An earlier call.
    x1 = torch.tensor([0.0, -2.0, -2.0], dtype=torch.float64).requires_grad_()
    t1 = x1.unbind(0)[0]
    out = model(t1)
    out.backward(torch.tensor(3.0, dtype=torch.float64))

    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    t1 = x1.unbind(0)[0]
    out = model(t1)
    out_cotangent = torch.tensor(-2.0, dtype=torch.float64)
    out.backward(out_cotangent)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(compiler(model))
except Exception as error:
    if 'but expected shape compatible' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
