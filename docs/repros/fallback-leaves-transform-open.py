# When the backend gives up on a graph with torch.func.grad, the fallback to eager gives a zero gradient, and checkpoints fail from then on
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def forward(x1, c1):
    t1 = torch.view_as_real(torch.take(torch.complex(x1, x1.neg()).conj(), c1.to(torch.int64)).resolve_conj())
    return t1


def model(x1, c1, out_cotangent):
    def loss(x1, c1):
        out = forward(x1, c1)
        return (out * out_cotangent).sum(), [out]

    grads, outs = torch.func.grad(loss, (0,), has_aux=True)(x1, c1)
    return *outs, *grads


def run(model):
    x1 = torch.tensor(-1.492, dtype=torch.float64)
    c1 = torch.tensor(0.0, dtype=torch.float64)
    out, x1_grad = model(x1, c1, torch.tensor([-1.889, -0.123], dtype=torch.float64))
    return x1_grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager_decomp_partition")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
print("largest difference:", (actual - expected).abs().max().item())
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
