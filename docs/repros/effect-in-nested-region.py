# The result of a nested_compile_region with an ordered effect loses its gradient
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


@torch.compiler.nested_compile_region
def layer_body1(t1, x1):
    record_ordered(1, x1)
    t2 = t1 + x1
    return t2


def model(x1, x2):
    t3 = layer_body1(x2, x1)
    t3 = layer_body1(t3, x1)
    return t3


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([-0.373, -1.794], dtype=torch.float64).requires_grad_()
    out = model(x1, x2)
    return out.requires_grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (actual == expected):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
