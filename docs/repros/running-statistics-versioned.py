# A compiled BatchNorm raises the version of its running statistics, so the backward of an eager one that shares them fails
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1, module1, module2):
    t1 = module1(x1)
    t2 = module2(t1)
    return t2


def run(model):
    x1 = torch.tensor([[-3.0, -1.0, -1.0, -2.0, 2.0, 1.0, 0.0, -2.0, 0.0, 0.0, 2.0, 1.0, 0.0, -1.0, 2.0, -1.0],
        [0.0, -3.0, -1.0, -2.0, -2.0, -2.0, -1.0, -3.0, 0.0, 1.0, -2.0, -2.0, 2.0, -2.0, 3.0, -3.0]], dtype=torch.float64).requires_grad_()
    w1 = torch.nn.Parameter(torch.tensor([-1.0, -3.0, 0.0, -3.0, -1.0, 2.0, 1.0, -3.0, -3.0, -2.0, -1.0, 2.0, 3.0, 2.0, -3.0, -3.0], dtype=torch.float64))
    buf1 = torch.tensor([3.0, 0.0, 1.0, -2.0, 0.0, -3.0, 2.0, -3.0, 0.0, -3.0, -3.0, -1.0, -1.0, -3.0, 0.0, 1.0], dtype=torch.float64)
    buf2 = torch.tensor([3.0, -3.0, 0.0, -2.0, -3.0, -1.0, 2.0, 0.0, -3.0, 1.0, -2.0, 1.0, 2.0, -1.0, -1.0, -1.0], dtype=torch.float64)
    module1 = torch.nn.BatchNorm1d(16, momentum=None)
    module1.weight = w1
    module1.bias = w1
    module1.running_mean = buf1
    module1.running_var = buf2
    module2 = torch.nn.BatchNorm1d(16)
    module2.weight = w1
    module2.bias = w1
    module2.running_mean = buf2
    module2.running_var = buf1
    out = model(x1, module1, module2)
    out.backward(torch.tensor([[-2.0, 1.0, 2.0, -1.0, 1.0, 1.0, 2.0, 3.0, -2.0, -2.0, -2.0, 2.0, -2.0, 2.0, -2.0, 1.0],
        [3.0, 3.0, 2.0, 3.0, -1.0, -2.0, 2.0, 2.0, 2.0, -1.0, 2.0, -1.0, 1.0, -2.0, -2.0, 2.0]], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if 'one of the variables needed for gradient computation has been modified by an inplace operation:' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
