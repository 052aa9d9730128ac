# Inductor's backward of an average pool refuses a padding that is given as a tuple of one
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch.nn.functional as F

def model(x1):
    t1 = F.avg_pool2d(x1, (3, 3), (1, 1), (1,), True, False, 2)
    return t1


def run(model):
    x1 = torch.tensor([[[-1.492, -0.568], [-0.56, -1.32]], [[1.265, 0.302], [0.043, -1.329]]], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([[[-1.889, -0.123], [1.133, -0.749]], [[0.184, -0.12], [0.948, 1.604]]], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="inductor")
    run(compiler(model))
except Exception as error:
    if 'AssertionError: expected: len' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
