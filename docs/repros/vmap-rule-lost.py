# Dynamo drops an autograd.Function's generate_vmap_rule
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class Custom1(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(t1):
        return t1

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, g1):
        return g1


def forward(x1):
    t1 = x1 * 2
    t2 = Custom1.apply(t1)
    return t2


def model(x1, out_cotangent):
    def loss(x1):
        out = forward(x1)
        return (out * out_cotangent).sum(), [out]

    grads, outs = torch.func.vmap(torch.func.grad(loss, (0,), has_aux=True))(torch.stack([x1, -x1]))
    return [t[0] for t in (*outs, *grads)]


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
    if 'RuntimeError: You tried to vmap over ApplyTemplate, but it does not have vmap support. Please ov' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
