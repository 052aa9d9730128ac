# In TorchScript, the gradient of one output with respect to another is None
import inspect, os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    t1 = x1 * 2
    t2 = t1 * 2
    return t1, t2


def run(model):
    x1 = torch.tensor(-3.0, dtype=torch.float64).requires_grad_()
    out1, out2 = model(x1)
    out2_cotangent = torch.tensor(-2.0, dtype=torch.float64)
    [x1_grad, out1_grad] = torch.autograd.grad([out2], [x1, out1], [out2_cotangent], allow_unused=True)
    return out1_grad


expected = run(model)
scripted = torch.jit.CompilationUnit(inspect.getsource(model)).model
for _ in range(4):
    actual = run(scripted)
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (actual is not None and torch.allclose(actual, expected, rtol=0, atol=0)):
    sys.exit(1)
if not torch._C._get_graph_executor_optimize():
    raise RuntimeError("nothing was compiled, so the bug may still be there")
