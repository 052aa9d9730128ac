# A backward op marked with fx's has_side_effect also runs in the forward when its operand does not depend on a cotangent
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

log = []


uncaptured = {"tags": [torch.Tag.cudagraph_unsafe]} if hasattr(torch.Tag, "cudagraph_unsafe") else {}


@torch.library.custom_op("demo::record", mutates_args=(), **uncaptured)
def record(tag: int, t: torch.Tensor) -> None:
    log.append((tag, t.detach().clone()))


record.register_fake(lambda tag, t: None)
torch.fx.node.has_side_effect(torch.ops.demo.record.default)


class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x1):
        return x1, x1

    @staticmethod
    def backward(ctx, g1, g2):
        record(1, g1)
        return None


def model(x1):
    t1, t2 = Custom1.apply(x1)
    return t2


def run(model):
    log.clear()
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([-2.0, 1.0], dtype=torch.float64))
    return [t for tag, t in log if tag == 1]


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (len(actual) == len(expected)):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
