# TorchScript detaches a value that it goes on to write through a view, and then refuses the write
import inspect, os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    t1 = x1 * 2
    t2 = t1.unsqueeze(0)
    t2.mul_(2)
    return t2


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    scripted = torch.jit.CompilationUnit(inspect.getsource(model)).model
    for _ in range(4):
        run(scripted)
except Exception as error:
    if 'a view of a leaf Variable that requires grad is being used in an in-place operation.' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._C._get_graph_executor_optimize():
    raise RuntimeError("nothing was compiled, so the bug may still be there")
