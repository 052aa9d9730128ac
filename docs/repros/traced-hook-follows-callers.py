# A hook that the model sets on its result runs after one that the caller sets later
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

watched = []


def model(x1):
    t1 = x1 * 2
    t1.register_hook(lambda g: g * 2)
    return t1


def run(model):
    watched.clear()
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.register_hook(lambda g: watched.append((1, g.clone())))
    out.backward(torch.tensor([-2.0, 1.0], dtype=torch.float64))
    return [t for tag, t in watched if tag == 1]


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not all(torch.allclose(a, e, rtol=0, atol=0) for a, e in zip(actual, expected)):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
