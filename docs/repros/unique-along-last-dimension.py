# The fake result of unique_consecutive with dim=-1 has too many dimensions
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(c1, x1):
    t1 = torch.unique_consecutive(c1.clone(), return_inverse=True, dim=-1)[0]
    t2 = t1 + x1
    return t2


def run(model):
    c1 = torch.tensor([1.0, 0.0, 1.0, 1.0, 0.0], dtype=torch.float64)
    x1 = torch.tensor([-0.373, -1.794, 0.2, -1.795], dtype=torch.float64).requires_grad_()
    out = model(c1, x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    run(torch.compile(model, backend="eager", fullgraph=True))
except Exception as error:
    if 'must match the size of tensor b' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
