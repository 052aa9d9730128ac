# The backward saves the inner tensors of a subclass, so overwriting the subclass silently changes the gradient
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

from torch.testing._internal.two_tensor import TwoTensor


def two_tensor(t):
    return TwoTensor(t, -t)


def model(x1):
    t1 = x1.square()
    return t1


def run(model, overwrite=False):
    x1 = two_tensor(torch.tensor([-0.091, 1.412], dtype=torch.float64)).requires_grad_()
    out = model(x1)
    out_cotangent = two_tensor(torch.tensor([-0.173, 1.734], dtype=torch.float64))
    if overwrite:
        x1.detach().add_(3)
    out.backward(out_cotangent)
    return getattr(x1.grad, "a", x1.grad)


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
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
