# When compiled autograd adds to the gradient that a DTensor already has, AOTAutograd returns a size that it did not count, and fails
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

from torch.distributed.tensor import DTensor, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
meshes = {}


def dtensor(t):
    if t.device not in meshes:
        meshes[t.device] = init_device_mesh(t.device.type, (1,))
    return DTensor.from_local(t, meshes[t.device])


def model(x1):
    return x1


def run(model):
    x1 = dtensor(torch.tensor([-3.0, -1.0], dtype=torch.float64)).requires_grad_()
    x1.grad = x1.new_ones(x1.shape)
    out = model(x1)
    out_cotangent = dtensor(torch.tensor([-2.0, 1.0], dtype=torch.float64))
    out.backward(out_cotangent)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(compiler(model))
except Exception as error:
    if 'wrapped outputs, got' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
