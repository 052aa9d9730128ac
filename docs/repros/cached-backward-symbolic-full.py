# Compiled autograd cannot load a backward from the disk cache if it makes a constant tensor of a dynamic size
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F
import torch._functorch.config
import torch._inductor.config
import torch.compiler.config

def model(x1):
    t1 = F.interpolate(x1, mode='bilinear', size=(4, 4))
    return t1


def run(model):
    # An earlier call.
    x1 = torch.tensor([[[[-0.031, -1.007], [-1.315, -1.101]]]], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([[[[1.515, -1.593, -1.158, 1.922],
        [-0.755, 0.254, -0.258, -1.068],
        [-0.771, 1.038, -1.431, 0.106],
        [-1.572, 1.338, 1.259, -0.929]]]], dtype=torch.float64))
    torch._dynamo.reset_code_caches()

    x1 = torch.tensor([[[[-1.492, -0.568], [-0.56, -1.32]]]], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out_cotangent = torch.tensor([[[[-1.889, -0.123, 1.133, -0.749],
        [0.184, -0.12, 0.948, 1.604],
        [-1.761, -1.752, -1.986, 0.437],
        [-1.966, 0.412, -1.343, 0.349]]]], dtype=torch.float64)
    out.backward(out_cotangent)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="inductor", dynamic=True)
    with torch.compiler.config.patch(cache_key_tag=os.urandom(8).hex()):
        with torch._functorch.config.patch(enable_autograd_cache=True):
            with torch._inductor.config.patch(fx_graph_cache=True):
                with torch._dynamo.compiled_autograd._enable(compiler):
                    run(compiler(model))
except Exception as error:
    if "Expected a value of type 'List" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
