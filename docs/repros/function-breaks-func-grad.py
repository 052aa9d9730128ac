# After a graph break on an autograd.Function inside torch.func.grad, Dynamo asserts that a tensor is a leaf
import os, sys, traceback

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


def forward(x1):
    t1 = KeepsBoth.apply(x1, x1)
    return t1


def model(x1, out_cotangent):
    def loss(x1):
        out = forward(x1)
        return (out * out_cotangent).sum(), [out]

    grads, outs = torch.func.grad(loss, (0,), has_aux=True)(x1)
    return *outs, *grads


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64)
    out, x1_grad = model(x1, torch.tensor([-2.0, 1.0], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    run(compiler(model))
except Exception as error:
    if 'False != True' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
