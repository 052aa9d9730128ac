# With backend="eager", a scan in a checkpoint mixes real and fake tensors
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
from torch.utils.checkpoint import checkpoint
import torch._dynamo.config

def scan(step, carry, items, reverse=False):
    if torch.compiler.is_compiling():
        return torch._higher_order_ops.scan(step, carry, items, reverse=reverse)
    results = []
    for item in items.flip(0) if reverse else items:
        carry, result = step(carry, item)
        results.append(result)
    return carry, torch.stack(results[::-1] if reverse else results)


def model(x1):
    def block1(x1):
        def body1(t1, t2):
            t3 = t2.square()
            return t3.clone(memory_format=torch.contiguous_format), t3.clone(memory_format=torch.contiguous_format)

        t4, t5 = scan(body1, x1.new_zeros(x1.shape[1:]), x1)
        return t5

    t5 = checkpoint(block1, x1, use_reentrant=False)
    return t5


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        run(compiler(model))
except Exception as error:
    if "Please convert all Tensors to FakeTensors first or instantiate FakeTensorMode with 'allow_non_fa" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
