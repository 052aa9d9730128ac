# AOTAutograd miscounts the outputs of the forward when tracing specializes a dynamic stride of a subclass output, and the partitioner fails
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F

from torch.testing._internal.two_tensor import TwoTensor


def two_tensor(t):
    return TwoTensor(t, -t)


def model(x1):
    t1 = F.avg_pool1d(x1, kernel_size=(3,))
    t2 = x1[...]
    return t2, t1


def run(model):
    # An earlier call.
    x1 = two_tensor(torch.tensor([[0.0, -2.0, -2.0], [-2.0, 2.0, -3.0]], dtype=torch.float64)).mT.contiguous().mT.requires_grad_()
    out1, out2 = model(x1)
    out1_cotangent = two_tensor(torch.tensor([[3.0, -2.0, -1.0], [3.0, -1.0, 1.0]], dtype=torch.float64))
    out2_cotangent = two_tensor(torch.tensor([[2.0], [1.0]], dtype=torch.float64))
    torch.autograd.backward([out1, out2], [out1_cotangent, out2_cotangent])

    x1 = two_tensor(torch.tensor([[-3.0, -1.0, -1.0], [-2.0, 2.0, 1.0]], dtype=torch.float64)).requires_grad_()
    out1, out2 = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if 'was invalid, but is output' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
