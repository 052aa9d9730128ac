# With unroll_reductions_threshold=1, a softmax over one element becomes a reduction that the scheduler cannot fuse
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch.nn.functional as F
import torch._inductor.config

# Set-up begins.
device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cpu":
    from gpu_emulation import emulate_gpu

    emulate_gpu()
# Set-up ends.


def model(x1, x2):
    t1 = F.scaled_dot_product_attention(x2, x1, x1)
    return t1


def run(model):
    x1 = torch.tensor([[-3.0, -1.0]], dtype=torch.float64, device=device).requires_grad_()
    x2 = torch.tensor([[[-1.0, -3.0]], [[0.0, -3.0]]], dtype=torch.float64, device=device).requires_grad_()
    out = model(x1, x2)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="inductor")
    with torch._inductor.config.patch(unroll_reductions_threshold=1):
        run(compiler(model))
    if device == "cuda":
        torch.cuda.synchronize()
except Exception as error:
    if 'AssertionError' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
