# TorchScript gives requires_grad to a result of a no_grad block
import inspect, os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1, c1):
    t1 = x1 * 2
    with torch.no_grad():
        t2 = (c1 * c1 + 0.5).log()
    return t2, t1


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    c1 = torch.tensor([-1.0, -3.0], dtype=torch.float64)
    out1, out2 = model(x1, c1)
    return out1.requires_grad


expected = run(model)
scripted = torch.jit.CompilationUnit(inspect.getsource(model)).model
for _ in range(4):
    actual = run(scripted)
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (actual == expected):
    sys.exit(1)
if not torch._C._get_graph_executor_optimize():
    raise RuntimeError("nothing was compiled, so the bug may still be there")
