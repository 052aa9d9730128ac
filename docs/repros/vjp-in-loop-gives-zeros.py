# torch.func.vjp in the body of a while_loop gives zeros
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._dynamo.config

def repeat(step, carry, count):
    if torch.compiler.is_compiling():
        start = torch.zeros_like(count), carry
        return torch.while_loop(lambda i, c: i < count, lambda i, c: (i + 1, step(c)), start)[1].clone()
    for _ in range(count):
        carry = step(carry)
    return carry


def model(x1):
    def body2(t1):
        def body1(t2):
            t3 = t2 * 2
            return t3

        t4, pullback = torch.func.vjp(body1, t1)
        (t5,) = pullback(t4.cos())
        return t5.clone(memory_format=torch.contiguous_format)

    t6 = repeat(body2, x1.clone(memory_format=torch.contiguous_format), 1 + (x1 > 0.0005).sum() % 3)
    return t6


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    out = model(x1)
    return out


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="eager")
with torch._dynamo.config.patch(capture_scalar_outputs=True):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
print("largest difference:", (actual - expected).abs().max().item())
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
