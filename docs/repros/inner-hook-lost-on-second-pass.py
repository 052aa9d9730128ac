# Compiled autograd fails in a second backward pass over a hook that the model set
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    t1 = x1 * 2
    t1.register_hook(lambda g: g * 2)
    return t1


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    x1.grad = torch.zeros_like(x1)
    out = model(x1)
    out_cotangent = torch.tensor([-2.0, 1.0], dtype=torch.float64)
    out.backward(out_cotangent, retain_graph=True)
    out.backward(out_cotangent)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(compiler(model))
except Exception as error:
    if 'list index out of range' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
