# Inductor overwrites an input of a loop or a nested_compile_region in the backward, taking it for a donated buffer
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch._dynamo.config

# Set-up begins.
device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cpu":
    from gpu_emulation import emulate_gpu

    emulate_gpu()
# Set-up ends.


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
        t3 = t1.cos()
        t4 = t2 * t3
        return t4.clone(memory_format=torch.contiguous_format), t4.clone(memory_format=torch.contiguous_format)

    t5, t6 = scan(body1, x1.new_zeros(x1.shape[1:]), x1)
    return t6


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64, device=device).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([-1.889, -0.123], dtype=torch.float64, device=device))
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
with torch._dynamo.config.patch(capture_scalar_outputs=True):
    actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
print("largest difference:", (actual - expected).abs().max().item())
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
