# Inductor's decomposition of lerp compares a complex weight with 0.5
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    t1 = torch.view_as_real(torch.lerp(torch.complex(x1, x1), torch.complex(x1, x1), complex(0.0, 0.4)).resolve_conj())
    return t1


def run(model):
    x1 = torch.tensor(-1.492, dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager_decomp_partition")
    run(compiler(model))
except Exception as error:
    if "'>=' not supported between instances of 'complex' and 'float'" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
