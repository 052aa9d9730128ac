# Inductor folds away the copy that lets a complex addition view an expanded operand as real, and fails on addmv
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch

def model(x1, x2, x3):
    t1 = torch.view_as_real(torch.addmv(torch.complex(x3, x3), torch.complex(x1, x1), torch.complex(x2, x2)).resolve_conj())
    return t1


def run(model):
    x1 = torch.tensor([[-1.492, -0.568], [-0.56, -1.32]], dtype=torch.float32).requires_grad_()
    x2 = torch.tensor([-0.373, -1.794], dtype=torch.float32).requires_grad_()
    x3 = torch.tensor([1.866], dtype=torch.float32).requires_grad_()
    out = model(x1, x2, x3)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="inductor")
    run(compiler(model))
except Exception as error:
    if 'to view ComplexFloat as Float' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
