# TorchScript takes the result of an unbatched conv2d to have four dimensions, so a later interpolation fails
import inspect, os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

def model(x1, x2):
    t1 = F.conv2d(x2, x1)
    t2 = F.interpolate(t1, mode='area', scale_factor=(1.3,))
    return t2


def run(model):
    x1 = torch.tensor([[[[-3.0, -1.0], [-1.0, -2.0]]], [[[2.0, 1.0], [0.0, -2.0]]]], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([[[-1.0, -3.0], [0.0, -3.0]]], dtype=torch.float64).requires_grad_()
    out = model(x1, x2)


run(model)
print("expected: no error, as in eager")
try:
    scripted = torch.jit.CompilationUnit(inspect.getsource(model)).model
    for _ in range(4):
        run(scripted)
except Exception as error:
    if 'The following operation failed in the TorchScript interpreter.' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._C._get_graph_executor_optimize():
    raise RuntimeError("nothing was compiled, so the bug may still be there")
