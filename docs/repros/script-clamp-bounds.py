# TorchScript's clamp passes no gradient to bounds that are 0-dim tensors
import inspect, os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1, x2):
    t1 = x2.clamp(x1 - 0.5003, x1 + 0.7003)
    return t1


def run(model):
    x1 = torch.tensor(-3.0, dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([-1.0], dtype=torch.float64).requires_grad_()
    out = model(x1, x2)
    out.backward(torch.tensor([-2.0], dtype=torch.float64))
    return x1.grad


expected = run(model)
scripted = torch.jit.CompilationUnit(inspect.getsource(model)).model
for _ in range(4):
    actual = run(scripted)
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (actual is not None and torch.allclose(actual, expected, rtol=1e-09, atol=1e-09)):
    sys.exit(1)
if not torch._C._get_graph_executor_optimize():
    raise RuntimeError("nothing was compiled, so the bug may still be there")
