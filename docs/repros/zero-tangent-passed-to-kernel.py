# A zero tangent of forward mode has no memory, and a compiled backward that saved it hands it to a kernel
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch

# Set-up begins.
device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cpu":
    from gpu_emulation import emulate_gpu

    emulate_gpu()
# Set-up ends.


def model(x1, x2, c1):
    def body2(t1):
        def body1(t2):
            t3 = t2.sum()
            t4 = x1 + t3
            t5 = torch.index_reduce(t4, 0, c1.to(torch.int64), x1, 'prod')
            return t5.sum()

        t6 = torch.func.grad(body1)(x2)
        t7 = t1 * t6
        return t7

    t8, t9 = torch.func.jvp(body2, (x1,), (2 * x1,))
    return t9


def run(model):
    x1 = torch.tensor([-1.492], dtype=torch.float64, device=device).requires_grad_()
    x2 = torch.tensor([-0.373, -1.794], dtype=torch.float64, device=device).requires_grad_()
    c1 = torch.tensor([0.0], dtype=torch.float64, device=device)
    out = model(x1, x2, c1)
    out.backward(torch.tensor([-1.889, -0.123], dtype=torch.float64, device=device))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="inductor")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(compiler(model))
    if device == "cuda":
        torch.cuda.synchronize()
except Exception as error:
    if 'Attempted to access the data pointer on an invalid python storage.' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
