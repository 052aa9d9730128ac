# Compiled autograd fails when it traces for the second time a compiled backward that runs a module's hook
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

backward_hooked = torch.nn.Tanh()
backward_hooked.register_full_backward_hook(lambda module, ins, outs: None if ins[0] is None else (ins[0] * 3,))


def model(x1):
    t1 = backward_hooked(x1)
    t2 = x1 * 2
    return t2, t1


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    x1.grad = torch.zeros_like(x1)
    out1, out2 = model(x1)
    out1_cotangent = torch.tensor([-2.0, 1.0], dtype=torch.float64)
    out2_cotangent = torch.tensor([2.0, 3.0], dtype=torch.float64)
    out1.backward(out1_cotangent, retain_graph=True)
    out2.backward(out2_cotangent, retain_graph=True)


run(model)
print("expected: no error, as in eager")
try:
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(compiler(model))
except Exception as error:
    if 'list index out of range' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
