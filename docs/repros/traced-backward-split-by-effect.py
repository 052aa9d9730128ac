# With trace_autograd_ops, an effectful op in a Function's backward makes one backward pass count as two, which checkpointing refuses
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
from torch.utils.checkpoint import checkpoint
import torch._dynamo.config

log = []


uncaptured = {"tags": [torch.Tag.cudagraph_unsafe]} if hasattr(torch.Tag, "cudagraph_unsafe") else {}


@torch.library.custom_op("demo::record", mutates_args=(), **uncaptured)
def record(tag: int, t: torch.Tensor) -> None:
    log.append((tag, t.detach().clone()))


record.register_fake(lambda tag, t: None)
torch.fx.node.has_side_effect(torch.ops.demo.record.default)


class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x1, t1):
        ctx.save_for_backward(t1)
        return x1

    @staticmethod
    def backward(ctx, g1):
        (t1,) = ctx.saved_tensors
        record(1, g1)
        return None, t1


def forward(x1):
    def block1(x1):
        t1 = x1 * 2
        return t1

    t1 = checkpoint(block1, x1, use_reentrant=False)
    t2 = Custom1.apply(x1, t1)
    def block2(t2):
        t3 = t2.exp()
        return t3

    t3 = checkpoint(block2, t2, use_reentrant=False)
    return t3


def model(x1, out_cotangent):
    out = forward(x1)
    ((out * out_cotangent).sum()).backward()
    return out.detach()


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1, torch.tensor([-2.0, 1.0], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.config.patch(trace_autograd_ops=True):
        run(compiler(model))
except Exception as error:
    if 'disjoint backward regions that require recomputation, but remat only supports one suc' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
