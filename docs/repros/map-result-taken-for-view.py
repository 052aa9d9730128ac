# After a graph break, Dynamo refuses a Function that marks the result of map as dirty
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._dynamo.config

watched = []


class Increment(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t):
        ctx.mark_dirty(t)
        t.add_(1)
        return t

    @staticmethod
    def backward(ctx, g):
        return g * 3


def map_rows(function, rows):
    if torch.compiler.is_compiling():
        return torch._higher_order_ops.map(function, rows)
    return torch.stack([function(row) for row in rows])


def model(x1):
    def body1(t1):
        return t1.clone(memory_format=torch.contiguous_format)

    t2 = map_rows(body1, x1)
    t2.register_hook(lambda g: watched.append((1, g.clone())))
    Increment.apply(t2)
    return t2


def run(model):
    x1 = torch.tensor([[-1.492, -0.568], [-0.56, -1.32]], dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        run(compiler(model))
except Exception as error:
    if 'of AsStrided is a view and its base or another view of its base has been' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
