# The backward of a scan inside a scan is itself differentiated, and fails
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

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
    def body2(t1, t2):
        def body1(t3, t4):
            t5 = t4.exp()
            t6 = t5.square()
            return t6.clone(memory_format=torch.contiguous_format), t6.clone(memory_format=torch.contiguous_format)

        t7, t8 = scan(body1, t2.new_zeros(t2.shape[1:]), t2)
        return t8.clone(memory_format=torch.contiguous_format), t8.clone(memory_format=torch.contiguous_format)

    t9, t10 = scan(body2, x1.new_zeros(x1.shape[1:]), x1)
    return t9


def run(model):
    x1 = torch.tensor([[-1.492]], dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        run(compiler(model))
except Exception as error:
    if 'scan might be aliasing the input or the output!' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
