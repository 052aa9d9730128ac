# Under compiled autograd FSDP2's shards get no gradient if no input of the model needs one
import os, sys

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
    t1 = w1.clamp(-1.4003, 1.6003)
    return t1


def run(model):
    w1 = torch.nn.Parameter(torch.tensor([-3.0, -1.0], dtype=torch.float64))
    wrapped = fully_shard(Holder(model, {'0': w1}), mesh=init_device_mesh(w1.device.type, (1,)), reshard_after_forward=True)
    shards = dict(wrapped.weights)
    out = wrapped(w1)
    out_cotangent = torch.tensor([-2.0, 1.0], dtype=torch.float64)
    out.backward(out_cotangent)
    w1.grad = None if shards['0'].grad is None else shards['0'].grad.to_local()
    return w1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
with torch._dynamo.compiled_autograd._enable(compiler):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (actual is not None and torch.allclose(actual, expected, rtol=1e-09, atol=1e-09)):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
