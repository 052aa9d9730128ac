# TorchScript's derivative of linear fails on an input with no features
import inspect, os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

def model(x1, x2, x3):
    t1 = x3 * 2
    t2 = F.linear(t1, x2, x1)
    return t2


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    x2 = torch.zeros((2, 0), dtype=torch.float64).requires_grad_()
    x3 = torch.zeros((0,), dtype=torch.float64).requires_grad_()
    out = model(x1, x2, x3)
    out.backward(torch.tensor([-2.0, 1.0], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    scripted = torch.jit.CompilationUnit(inspect.getsource(model)).model
    for _ in range(4):
        run(scripted)
except Exception as error:
    if 'because the unspecified dimension size -' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._C._get_graph_executor_optimize():
    raise RuntimeError("nothing was compiled, so the bug may still be there")
