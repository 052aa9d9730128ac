# Functionalization refuses a write through an unfold whose step is below its size, even with a single window
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def model(x1, c1):
    t1 = c1.unfold(3, 3, 2)
    t1.add_(x1)
    return t1


def run(model):
    x1 = torch.tensor([-3.0], dtype=torch.float64).requires_grad_()
    c1 = torch.tensor([[[[-1.0, -3.0, 0.0],
        [-3.0, -1.0, 2.0],
        [1.0, -3.0, -3.0]],
        [[-2.0, -1.0, 2.0],
        [3.0, 2.0, -3.0],
        [-3.0, 1.0, 0.0]]]], dtype=torch.float64)
    out = model(x1, c1)


run(model)
print("expected: no error, as in eager")
try:
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if 'While executing unfold, functionalization encountered a tensor being mutated that has internal o' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
