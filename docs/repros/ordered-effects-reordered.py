# Inductor runs ordered effectful ops out of order
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch

log = []


uncaptured = {"tags": [torch.Tag.cudagraph_unsafe]} if hasattr(torch.Tag, "cudagraph_unsafe") else {}


from torch._higher_order_ops import effects


@torch.library.custom_op("demo::record_ordered", mutates_args=(), **uncaptured)
def record_ordered(tag: int, t: torch.Tensor) -> None:
    log.append((tag, t.detach().clone()))


record_ordered.register_fake(lambda tag, t: None)
effects._register_effectful_op(torch.ops.demo.record_ordered.default, effects._EffectType.ORDERED)


def model(x1, x2, x3):
    t1 = x2 * 2
    t2 = torch.stack([x3, x1], 0)
    record_ordered(1, t1)
    record_ordered(2, x1)
    return t1, t2


def run(model):
    log.clear()
    x1 = torch.tensor([-3.0], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([-1.0, -3.0], dtype=torch.float64).requires_grad_()
    x3 = torch.tensor([3.0], dtype=torch.float64).requires_grad_()
    out1, out2 = model(x1, x2, x3)
    return [tag for tag, _ in log if tag in [1, 2]]


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (actual == expected):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
