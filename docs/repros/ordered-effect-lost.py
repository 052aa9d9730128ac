# Compiled autograd never runs an ordered effectful op in a compiled backward
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

log = []


uncaptured = {"tags": [torch.Tag.cudagraph_unsafe]} if hasattr(torch.Tag, "cudagraph_unsafe") else {}


from torch._higher_order_ops import effects


@torch.library.custom_op("demo::record_ordered", mutates_args=(), **uncaptured)
def record_ordered(tag: int, t: torch.Tensor) -> None:
    log.append((tag, t.detach().clone()))


record_ordered.register_fake(lambda tag, t: None)
effects._register_effectful_op(torch.ops.demo.record_ordered.default, effects._EffectType.ORDERED)


class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x1):
        return x1

    @staticmethod
    def backward(ctx, g1):
        record_ordered(1, g1)
        return g1


def model(x1):
    t1 = Custom1.apply(x1)
    return t1


def run(model):
    log.clear()
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([-2.0, 1.0], dtype=torch.float64))
    return [t for tag, t in log if tag == 1]


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
with torch._dynamo.compiled_autograd._enable(compiler):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (len(actual) == len(expected)):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
