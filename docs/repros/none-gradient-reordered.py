# Compiled autograd fails on the hook that FSDP2 sets on an output that gets no gradient
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

from torch.distributed.tensor import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)


from torch.distributed.fsdp import fully_shard


class Holder(torch.nn.Module):
    def __init__(self, model, weights):
        super().__init__()
        self.model, self.weights = model, torch.nn.ParameterDict(weights)

    def forward(self, *args):
        return self.model(*(self.weights.get(str(at), arg) for at, arg in enumerate(args)))


def model(w1):
    t1 = w1 * 2
    t2 = w1 * 2
    return t2, t1


def run(model):
    w1 = torch.nn.Parameter(torch.tensor([-3.0, -1.0], dtype=torch.float64))
    wrapped = fully_shard(Holder(model, {'0': w1}), mesh=init_device_mesh(w1.device.type, (1,)), reshard_after_forward=True)
    shards = dict(wrapped.weights)
    out1, out2 = wrapped(w1)
    out2_cotangent = torch.tensor([-2.0, 1.0], dtype=torch.float64)
    out2.backward(out2_cotangent)
    w1.grad = None if shards['0'].grad is None else shards['0'].grad.to_local()


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(compiler(model))
except Exception as error:
    if "'NoneType' object has no attribute 'op'" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
