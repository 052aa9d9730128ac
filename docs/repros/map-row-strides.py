# The backward of map is traced for contiguous rows, and views those of a permuted tensor
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F
import torch._dynamo.config

def map_rows(function, rows):
    if torch.compiler.is_compiling():
        return torch._higher_order_ops.map(function, rows)
    return torch.stack([function(row) for row in rows])


def model(x1, x2):
    def body1(t1):
        return t1.sum()

    t2 = torch.func.hessian(body1)(x1)
    def body2(t3):
        t4 = F.linear(t3, x1, x2)
        return t4.clone(memory_format=torch.contiguous_format)

    t5 = map_rows(body2, t2)
    return t5


def run(model):
    x1 = torch.tensor([[-1.492, -0.568], [-0.56, -1.32]], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([-0.373, -1.794], dtype=torch.float64).requires_grad_()
    out = model(x1, x2)
    out.backward(torch.tensor([[[[-1.889, -0.123],
        [1.133, -0.749]],
        [[0.184, -0.12],
        [0.948, 1.604]]],
        [[[-1.761, -1.752],
        [-1.986, 0.437]],
        [[-1.966, 0.412],
        [-1.343, 0.349]]]], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        run(compiler(model))
except Exception as error:
    if "view size is not compatible with input tensor's size and stride (at least one dimension spans ac" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
