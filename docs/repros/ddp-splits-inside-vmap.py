# Under DistributedDataParallel, Dynamo splits a graph in the middle of a vmap, and AOTAutograd meets a batched tensor
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

from torch.distributed.tensor import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)


from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook

# With a bucket for each parameter, Dynamo cuts the graph at each.
torch.distributed._DEFAULT_FIRST_BUCKET_BYTES = 1


class Holder(torch.nn.Module):
    def __init__(self, model, weights):
        super().__init__()
        self.model, self.weights = model, torch.nn.ParameterDict(weights)

    def forward(self, *args):
        return self.model(*(self.weights.get(str(at), arg) for at, arg in enumerate(args)))


def model(w1):
    def body1(t1, t2):
        return t1

    t3 = torch.vmap(body1)(w1, w1)
    return t3


def run(model):
    w1 = torch.nn.Parameter(torch.tensor([-1.492, -0.568], dtype=torch.float64))
    wrapped = torch.nn.parallel.DistributedDataParallel(Holder(model, {'0': w1}), bucket_cap_mb=2**-19)
    if not wrapped._use_python_reducer:
        wrapped.register_comm_hook(None, noop_hook)
    out = wrapped(w1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if 'Cannot access storage of BatchedTensorImpl' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
