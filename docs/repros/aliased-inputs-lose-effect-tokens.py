# When AOTAutograd merges written inputs that share memory, it forgets the ordered effects of the graph, and fails
import os, sys, traceback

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


def model(x1, t1):
    t1.mul_(2)
    record_ordered(1, x1)
    return x1


def run(model):
    x1_leaf = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    x1 = x1_leaf.clone()
    t1 = x1.view_as(x1)
    out = model(x1, t1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if 'forward output tokens, got' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
