# BatchNorm with momentum=None cannot be trained under fullgraph=True
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1, module1):
    t1 = module1(x1)
    return t1


def run(model):
    w1 = torch.nn.Parameter(torch.tensor([-3.0, -1.0], dtype=torch.float64))
    buf1 = torch.tensor([-1.0, -3.0], dtype=torch.float64)
    buf2 = torch.tensor([3.0, 0.0], dtype=torch.float64)
    x1 = torch.tensor([[3.0, -3.0], [0.0, -2.0]], dtype=torch.float64).requires_grad_()
    module1 = torch.nn.BatchNorm1d(2, momentum=None)
    module1.weight = w1
    module1.bias = w1
    module1.running_mean = buf1
    module1.running_var = buf2
    out = model(x1, module1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    run(torch.compile(model, backend="eager", fullgraph=True))
except Exception as error:
    if 'Could not guard on data-dependent expression FloatTrueDiv' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
