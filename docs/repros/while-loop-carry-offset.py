# The backward of while_loop gives its body a carry whose storage offset depends on the data, on which forward mode guards
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._dynamo.config

def repeat(step, carry, count):
    if torch.compiler.is_compiling() or torch._subclasses.fake_tensor.is_fake(count):
        start = torch.zeros_like(count), carry
        return torch.while_loop(lambda i, c: i < count, lambda i, c: (i + 1, step(c)), start)[1].clone()
    for _ in range(count):
        carry = step(carry)
    return carry


def model(x1):
    def body2(t1):
        def body1(t2):
            return t2

        t3, t4 = torch.func.jvp(body1, (t1,), (2 * t1,))
        return t4.clone(memory_format=torch.contiguous_format)

    t5 = repeat(body2, x1.clone(memory_format=torch.contiguous_format), 1 + (x1 > 0.0005).sum() % 3)
    return t5


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([-1.889, -0.123], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        run(compiler(model))
except Exception as error:
    if 'Could not guard on data-dependent expression Ne' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
