# With a memory budget, the partitioner cannot size the mesh of a DTensor
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._functorch.config

from torch.distributed.tensor import DTensor, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
meshes = {}


def dtensor(t):
    if t.device not in meshes:
        meshes[t.device] = init_device_mesh(t.device.type, (1,))
    return DTensor.from_local(t, meshes[t.device])


def model(x1):
    t1 = x1 * 2
    return t1


def run(model):
    x1 = dtensor(torch.tensor([-3.0, -1.0], dtype=torch.float64)).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._functorch.config.patch(activation_memory_budget=0.5):
        run(compiler(model))
except Exception as error:
    if "Cannot compute the size of <class 'torch._library.fake_class_registry.FakeScriptObject'> on node" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
