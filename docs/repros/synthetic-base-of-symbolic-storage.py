# AOTAutograd cannot make a base for written aliases whose storage has a symbolic size
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
import torch._dynamo.config
import torch._inductor.config

def triple_gradient(leaf):
    leaf.grad = leaf.grad * 3


def routed(x, chosen, expert):
    (rows,) = chosen.nonzero(as_tuple=True)
    return x.index_add(0, rows, expert(x[rows]))


def model(x1, w1):
    t1 = x1 + -1.5
    x1.register_post_accumulate_grad_hook(triple_gradient)
    torch.rand(t1.shape, dtype=t1.dtype, device=t1.device)
    def block1(t1):
        t12 = F.dropout(t1.contiguous())
        t13 = t12.unsqueeze(1)
        t13.index_fill_(1, torch.tensor([0], device=t13.device), 3)
        return t12

    t12 = checkpoint(block1, t1, use_reentrant=False)
    t14 = routed(t12, t12.flatten(1).sum(1) > 0.0005, lambda rows: ((rows @ w1) * (rows @ w1)))
    return t14


def run(model):
    x1 = torch.tensor([[[-1.492], [-0.568], [-0.56]], [[-1.32], [1.265], [0.302]]], dtype=torch.float64).requires_grad_()
    w1 = torch.nn.Parameter(torch.tensor([[-0.181]], dtype=torch.float64))
    torch.manual_seed(0)
    out = model(x1, w1)
    out.backward(torch.tensor([[[-1.889], [-0.123], [1.133]], [[-0.749], [0.184], [-0.12]]], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="inductor", dynamic=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        with torch._dynamo.config.patch(capture_scalar_outputs=True):
            with torch._inductor.config.patch(fallback_random=True):
                with torch._dynamo.compiled_autograd._enable(compiler):
                    run(torch.compile(model, backend="eager", dynamic=True, fullgraph=True))
except Exception as error:
    if 'Expected !size_bytes_is_heap_allocated_ to be true, but got false.  (Could this error message be' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
