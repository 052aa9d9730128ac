# In bfloat16, compiled autograd views a loss's gradient whose real strides do not allow it
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    t1 = x1.view(2, -1)
    return t1


def run(model):
    x1 = torch.tensor([-3.0, -1.0, -1.0, -2.0, 2.0, 1.0, 0.0, -2.0, 0.0, 0.0], dtype=torch.bfloat16).requires_grad_()
    out = model(x1)
    out_cotangent = torch.tensor([[-2.0, 1.0, 2.0, -1.0, 1.0], [1.0, 2.0, 3.0, -2.0, -2.0]], dtype=torch.bfloat16).mT.contiguous().mT
    ((out * out_cotangent).sum()).backward()


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(compiler(model))
except Exception as error:
    if "view size is not compatible with input tensor's size and stride (at least one dimension spans ac" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
