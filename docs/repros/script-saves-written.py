# TorchScript saves an operand that eager does not need, and then refuses a write to it
import inspect, os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1, c1):
    t1 = x1 * 2
    t2 = (t1 @ c1.transpose(-2, -1) / 0.5).softmax(-1) @ c1
    t1.mul_(2)
    return t1, t2


def run(model):
    x1 = torch.tensor([[[-3.0, -1.0], [-1.0, -2.0]], [[2.0, 1.0], [0.0, -2.0]]], dtype=torch.float64).requires_grad_()
    c1 = torch.tensor([[[-1.0, -3.0], [0.0, -3.0]], [[-1.0, 2.0], [1.0, -3.0]]], dtype=torch.float64)
    out1, out2 = model(x1, c1)
    out1_cotangent = torch.tensor([[[-2.0, 1.0], [2.0, -1.0]], [[1.0, 1.0], [2.0, 3.0]]], dtype=torch.float64)
    out2_cotangent = torch.tensor([[[2.0, 3.0], [-2.0, 3.0]], [[-1.0, 2.0], [3.0, 2.0]]], dtype=torch.float64)
    torch.autograd.backward([out1, out2], [out1_cotangent, out2_cotangent])


run(model)
print("expected: no error, as in eager")
try:
    scripted = torch.jit.CompilationUnit(inspect.getsource(model)).model
    for _ in range(4):
        run(scripted)
except Exception as error:
    if 'one of the variables needed for gradient computation has been modified by an inplace operation:' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._C._get_graph_executor_optimize():
    raise RuntimeError("nothing was compiled, so the bug may still be there")
