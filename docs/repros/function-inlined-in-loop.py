# In a scan whose first carry needs no gradient, Dynamo never calls the backward of a Function of the carry
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._dynamo.config

def scan(step, carry, items, reverse=False):
    if torch.compiler.is_compiling():
        return torch._higher_order_ops.scan(step, carry, items, reverse=reverse)
    results = []
    for item in items.flip(0) if reverse else items:
        carry, result = step(carry, item)
        results.append(result)
    return carry, torch.stack(results[::-1] if reverse else results)


class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t1):
        return t1

    @staticmethod
    def backward(ctx, g1):
        return None


def model(x1):
    def body1(t1, t2):
        t3 = Custom1.apply(t1)
        t4 = t2 + t3
        return t4.clone(memory_format=torch.contiguous_format), t4.clone(memory_format=torch.contiguous_format)

    t5, t6 = scan(body1, x1.new_zeros(x1.shape[1:]), x1)
    return t6


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([-1.889, -0.123], dtype=torch.float64))
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="eager")
with torch._dynamo.config.patch(capture_scalar_outputs=True):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
