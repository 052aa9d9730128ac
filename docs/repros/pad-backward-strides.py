# On a CPU, the backward of replication padding keeps a channels-last layout that its meta function drops, and Inductor asserts
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch.nn.functional as F

def model(x1):
    t1 = F.pad(x1, (1, -1, -1, 1), 'replicate')
    return t1


def run(model):
    x1 = torch.tensor([[[[-3.0, -1.0]], [[-1.0, -2.0]]], [[[2.0, 1.0]], [[0.0, -2.0]]]], dtype=torch.float64).contiguous(memory_format=torch.channels_last).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([[[[-2.0, 1.0]], [[2.0, -1.0]]], [[[1.0, 1.0]], [[2.0, 3.0]]]], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="inductor")
    run(compiler(model))
except Exception as error:
    if '; expected size' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
