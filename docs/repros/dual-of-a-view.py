# AOTAutograd fails an internal assertion when nested forward mode makes a dual tensor of a view
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

def model(x1):
    t1 = x1.split(1, 0)[1]
    def body2(t2):
        def body1(t3):
            t4 = F.smooth_l1_loss(t3, t1)
            return t4

        t5 = torch.func.jacfwd(body1)(t2)
        t6 = t5 * t2
        return t6

    t7 = torch.func.jacfwd(body2)(t1)
    return t7


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if '!this_view_meta->has_fw_view' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
