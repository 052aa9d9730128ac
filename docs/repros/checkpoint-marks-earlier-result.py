# Under Inductor, the partitioner is told to recompute a dropout that comes before a checkpoint, and fails
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
import torch._inductor.config

def model(x1):
    t1 = F.dropout(x1.contiguous())
    def block1(t1):
        t2 = F.softplus(t1, 1.0)
        return t2

    t2 = checkpoint(block1, t1, use_reentrant=False)
    return t2


def run(model):
    x1 = torch.tensor(-3.0, dtype=torch.float64).requires_grad_()
    torch.manual_seed(0)
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    compiler = torch.compile(backend="inductor")
    with torch._inductor.config.patch(fallback_random=True):
        run(compiler(model))
except Exception as error:
    if 'AOT Autograd failed to partition the joint forward-backward graph.' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
