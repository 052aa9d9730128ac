# Under vmap Dynamo differentiates a Function's forward, and never calls its backward
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class KeepsBoth(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x, y):
        return x * y

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def jvp(ctx, *tangents):
        return sum(tangent * slope for tangent, slope in zip(tangents, [3 * ctx.saved_tensors[1], -2 * ctx.saved_tensors[0]]))

    @staticmethod
    def backward(ctx, g):
        return tuple(g * slope for slope in [3 * ctx.saved_tensors[1], -2 * ctx.saved_tensors[0]])


def model(x1):
    def body1(t1):
        t2 = KeepsBoth.apply(t1, t1)
        return t2

    t3 = torch.vmap(body1)(x1)
    return t3


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([-1.889, -0.123], dtype=torch.float64))
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
