# A subclass output that gets no cotangent is given plain zeros, which the compiled backward refuses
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


def forward(x1):
    t1 = x1 * 2
    return t1


def model(x1, out_cotangent):
    out = forward(x1)
    ((out * out_cotangent).sum()).backward()
    return out.detach()


def run(model):
    x1 = dtensor(torch.tensor([-3.0, -1.0], dtype=torch.float64)).requires_grad_()
    out = model(x1, dtensor(torch.tensor([-2.0, 1.0], dtype=torch.float64)))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if 'During the backward, we encountered a tensor subclass where we guessed its' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
