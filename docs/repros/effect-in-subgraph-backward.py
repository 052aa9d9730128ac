# The backward of map fails if its body has an effect, such as the error check of a linalg op
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._dynamo.config

def map_rows(function, rows):
    if torch.compiler.is_compiling():
        return torch._higher_order_ops.map(function, rows)
    return torch.stack([function(row) for row in rows])


def model(x1, x2, module1):
    def body1(t1):
        t2 = x2 * t1
        t3 = module1(t2)
        return t3.clone(memory_format=torch.contiguous_format)

    t4 = map_rows(body1, x1)
    return t4


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([-0.373, -1.794], dtype=torch.float64).requires_grad_()
    w1 = torch.nn.Parameter(torch.tensor([[1.866, -0.123], [0.323, -1.329]], dtype=torch.float64))
    module1 = torch.nn.utils.parametrizations.orthogonal(torch.nn.Linear(2, 2, bias=False), orthogonal_map='cayley', use_trivialization=False)
    module1.parametrizations.weight.original = w1
    out = model(x1, x2, module1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        run(compiler(model))
except Exception as error:
    if "required positional argument: 'tangents_token'" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
