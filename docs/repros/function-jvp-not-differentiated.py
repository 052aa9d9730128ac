# Under two levels of forward mode, eager takes the result of a Function's jvp for a constant
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class KeepsInput(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return torch.sin(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def jvp(ctx, *tangents):
        return sum(tangent * slope for tangent, slope in zip(tangents, [3 * ctx.saved_tensors[0]]))

    @staticmethod
    def backward(ctx, g):
        return tuple(g * slope for slope in [3 * ctx.saved_tensors[0]])


def model(x1):
    def body2(t1):
        def body1(t2):
            t3 = KeepsInput.apply(t2)
            t4 = t3.sin()
            return t4

        t5, t6 = torch.func.jvp(body1, (t1,), (2 * t1,))
        return t6

    t7, t8 = torch.func.jvp(body2, (x1,), (2 * x1,))
    return t8


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    out = model(x1)
    return out


expected = torch.tensor([178.81802835573862, 8.569295699599257], dtype=torch.float64)
actual = run(model)
print("expected (JAX):", expected)
print("actual (eager):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
