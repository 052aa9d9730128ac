# With a memory budget, the partitioner fails on the state that carries an intermediate's hook
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._functorch.config

def model(x1):
    t1 = x1 * 2
    t1.register_hook(lambda g: g * 2)
    return t1


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._functorch.config.patch(activation_memory_budget=0.5):
        with torch._dynamo.compiled_autograd._enable(compiler):
            run(compiler(model))
except Exception as error:
    if "Unknown metadata type <class 'torch.fx.experimental._backward_state.BackwardState'> on node prim" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
