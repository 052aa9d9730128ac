# In the first call of a compiled graph, pinv and its like take the transpose of a complex matrix for its adjoint
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1, x2):
    t1 = torch.view_as_real(torch.pinverse(torch.complex(x1, x2.neg()).conj()).resolve_conj())
    return t1


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([[-0.373, -1.794], [0.2, -1.795]], dtype=torch.float64).requires_grad_()
    out = model(x1, x2)
    return out


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
