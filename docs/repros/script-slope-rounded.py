# TorchScript's derivative of leaky_relu rounds the slope to float32
import inspect, os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

def model(x1):
    t1 = F.leaky_relu(x1, 0.2)
    t2 = t1 * 2
    return t2


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([-2.0, 1.0], dtype=torch.float64))
    return x1.grad


expected = run(model)
scripted = torch.jit.CompilationUnit(inspect.getsource(model)).model
for _ in range(4):
    actual = run(scripted)
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=8e-10):
    print("largest difference:", (actual - expected).abs().max().item())
    sys.exit(1)
if not torch._C._get_graph_executor_optimize():
    raise RuntimeError("nothing was compiled, so the bug may still be there")
