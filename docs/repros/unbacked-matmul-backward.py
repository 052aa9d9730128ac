# The backward of a matrix product with one column guards on a number of rows that depends on the data
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def routed(x, chosen, expert):
    (rows,) = chosen.nonzero(as_tuple=True)
    return x.index_add(0, rows, expert(x[rows]))


def model(x1, x2):
    t1 = routed(x1, x1.flatten(1).sum(1) > 0.0005, lambda rows: (rows @ x2))
    return t1


def run(model):
    x1 = torch.tensor([[-3.0], [-1.0]], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([[-1.0]], dtype=torch.float64).requires_grad_()
    out = model(x1, x2)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(torch.compile(model, backend="aot_eager", fullgraph=True))
except Exception as error:
    if 'Could not guard on data-dependent expression Eq' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
