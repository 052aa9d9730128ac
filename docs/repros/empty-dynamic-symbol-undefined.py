# With compiled autograd and dynamic shapes, Inductor uses the size of an empty tensor without defining it
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch.nn.functional as F

def model(x1, x2):
    t1 = F.linear(x1, x1, x2)
    return t1


def run(model):
    x1 = torch.zeros((0, 5), dtype=torch.float64).requires_grad_()
    x2 = torch.zeros((0,), dtype=torch.float64).requires_grad_()
    out = model(x1, x2)
    out_cotangent = torch.zeros((0, 0), dtype=torch.float64)
    [x1_grad, x2_grad] = torch.autograd.grad([out], [x1, x2], [out_cotangent], allow_unused=True)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="inductor", dynamic=True)
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(compiler(model))
except Exception as error:
    if "' is not defined" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
