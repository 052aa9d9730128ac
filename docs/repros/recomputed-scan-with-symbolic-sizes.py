# Compiled autograd cannot trace a scan with symbolic sizes that the compiled backward recomputes
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._dynamo.config
import torch._functorch.config

def scan(step, carry, items, reverse=False):
    if torch.compiler.is_compiling():
        return torch._higher_order_ops.scan(step, carry, items, reverse=reverse)
    results = []
    for item in items.flip(0) if reverse else items:
        carry, result = step(carry, item)
        results.append(result)
    return carry, torch.stack(results[::-1] if reverse else results)


def model(x1):
    def body1(t1, t2):
        return t2.clone(memory_format=torch.contiguous_format), t2.clone(memory_format=torch.contiguous_format)

    t3, t4 = scan(body1, x1.new_zeros(x1.shape[1:]), x1)
    return t4


def run(model):
    x1 = torch.tensor([[-1.492, -0.568], [-0.56, -1.32]], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([[-1.889, -0.123], [1.133, -0.749]], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager", dynamic=True)
    with torch._functorch.config.patch(activation_memory_budget=0.0):
        with torch._dynamo.config.patch(capture_scalar_outputs=True):
            with torch._dynamo.compiled_autograd._enable(compiler):
                run(compiler(model))
except Exception as error:
    if 'HOP: non torch.Tensor leaf' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
