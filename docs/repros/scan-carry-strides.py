# Inductor refuses the strides of the carry of a scan over a permuted tensor
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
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
    t3 = x1.permute(*reversed(range(x1.dim())))
    def body1(t4, t5):
        t6 = t5 * 2
        return t6.clone(memory_format=torch.contiguous_format), t6.clone(memory_format=torch.contiguous_format)

    t7, t8 = scan(body1, t3.new_zeros(t3.shape[1:]), t3)
    return t8


def run(model):
    x1 = torch.tensor([[[-1.492, -0.568], [-0.56, -1.32]], [[1.265, 0.302], [0.043, -1.329]]], dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="inductor")
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        run(compiler(model))
except Exception as error:
    if 'Expected carried_inputs and body_output to have same metadata but found:' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
