# Inductor saves a view of a matmul operand that does not share its version, so overwriting it changes the gradient
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch

def model(c1, x1):
    t1 = c1 @ x1
    return t1


def run(model, overwrite=False):
    c1 = torch.tensor([[-0.091, 1.412], [0.77, 1.477]], dtype=torch.float64)
    x1 = torch.tensor([[1.373, -1.661], [0.885, 1.56]], dtype=torch.float64).requires_grad_()
    out = model(c1, x1)
    if overwrite:
        c1.detach().add_(3)
    out.backward(torch.tensor([[-0.173, 1.734], [1.334, -0.983]], dtype=torch.float64))
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
try:
    actual = run(compiler(model), overwrite=True)
except RuntimeError as error:
    if not any(refusal in str(error) for refusal in ['has been modified by an inplace operation']):
        raise
    print("a clear refusal is right:", error)
    sys.exit(0)
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
