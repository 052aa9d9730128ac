# A compiled torch.func.jvp of quantile fails an internal assertion
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1):
    def body1(t1):
        t2 = torch.quantile(x1, 0.5)
        return t2

    t3, t4 = torch.func.jvp(body1, (x1,), (2 * x1,))
    return t3


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    run(compiler(model))
except Exception as error:
    if 'InferenceMode::is_enabled' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
