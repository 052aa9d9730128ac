# The backward of while_loop fails if a gradient has other strides than its tensor
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._dynamo.config

def repeat(step, carry, count):
    if torch.compiler.is_compiling():
        start = torch.zeros_like(count), carry
        return torch.while_loop(lambda i, c: i < count, lambda i, c: (i + 1, step(c)), start)[1].clone()
    for _ in range(count):
        carry = step(carry)
    return carry


def model(x1, x2, x3):
    def body1(t1):
        t2 = (x3 @ x2.transpose(-2, -1) / 0.5).softmax(-1) @ x1
        t3 = t2.mean()
        t4 = t3 + x1
        return t4.clone(memory_format=torch.contiguous_format)

    t5 = repeat(body1, x1.clone(memory_format=torch.contiguous_format), 1 + (x1 > 0.0005).sum() % 3)
    return t5


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([[[-0.373, -1.794], [0.2, -1.795]], [[-0.413, 1.257], [0.661, -1.899]]], dtype=torch.float64).requires_grad_()
    x3 = torch.tensor([[[1.866, -0.123], [0.323, -1.329]], [[-0.063, -1.439], [0.929, -1.614]]], dtype=torch.float64).requires_grad_()
    out = model(x1, x2, x3)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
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
