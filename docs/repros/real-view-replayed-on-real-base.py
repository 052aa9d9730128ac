# AOTAutograd fails to rebuild an output that is a real view of a complex tensor, when its detached twin is returned too
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    t1 = torch.view_as_real(torch.dsplit(torch.complex(x1, x1), 2)[1].resolve_conj())
    t2 = t1.detach()
    return t1, t2


def run(model):
    x1 = torch.tensor([[[-1.492, -0.568], [-0.56, -1.32]], [[1.265, 0.302], [0.043, -1.329]]], dtype=torch.float64).requires_grad_()
    out1, out2 = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if 'view_as_real is only supported for complex tensors' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
