# The partitioner fails when Inductor folds away all that a checkpoint computes
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
from torch.utils.checkpoint import checkpoint

def model(x1):
    t1 = x1 * x1
    def block1(x1):
        t2 = x1 * 1
        return t2

    t2 = checkpoint(block1, x1, use_reentrant=False)
    return t1, t2


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out1, out2 = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    compiler = torch.compile(backend="inductor")
    run(compiler(model))
except Exception as error:
    if 'was invalid, but is output' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
