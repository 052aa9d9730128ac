# With dynamic shapes, AOTAutograd recurses without end when DTensors are broadcast
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

from torch.distributed.tensor import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)


from torch.distributed.tensor import DTensor

meshes = {}


def dtensor(t):
    if t.device not in meshes:
        meshes[t.device] = init_device_mesh(t.device.type, (1,))
    return DTensor.from_local(t, meshes[t.device])


def model(x1, x2):
    t1 = x1 + x2
    return t1


def run(model):
    x1 = dtensor(torch.tensor([[-3.0, -1.0], [-1.0, -2.0]], dtype=torch.float64)).requires_grad_()
    x2 = dtensor(torch.tensor([-1.0, -3.0], dtype=torch.float64)).requires_grad_()
    out = model(x1, x2)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager", dynamic=True)
    run(compiler(model))
except Exception as error:
    if 'maximum recursion depth exceeded while calling a Python object' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
