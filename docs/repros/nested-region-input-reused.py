# Inductor reuses the memory of a tensor that a nested_compile_region has saved for its backward
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch

@torch.compiler.nested_compile_region
def layer_body1(t1, t2, x4):
    t3 = t1 * t2
    t4 = t3 * x4
    return t4


def model(x1, x2, c1, x3, x4):
    t5 = layer_body1(x3, x1, x4)
    t5 = layer_body1(t5, x2, x4)
    t5 = layer_body1(t5, c1, x4)
    return t5


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([-0.373, -1.794], dtype=torch.float64).requires_grad_()
    c1 = torch.tensor([1.866, -0.123], dtype=torch.float64)
    x3 = torch.tensor([1.694, -1.74], dtype=torch.float64).requires_grad_()
    x4 = torch.tensor(0.403, dtype=torch.float64).requires_grad_()
    out = model(x1, x2, c1, x3, x4)
    out.backward(torch.tensor([-1.889, -0.123], dtype=torch.float64))
    return x2.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=5.83e-10):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
