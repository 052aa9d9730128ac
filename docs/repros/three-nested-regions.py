# AOTAutograd loses a subgraph when nested_compile_region is three deep
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

@torch.compiler.nested_compile_region
def layer_body1(t5, t6):
    t7 = t5 + t6
    return t7


@torch.compiler.nested_compile_region
def layer_body2(t3, t4, x5):
    t8 = layer_body1(x5, t4)
    t8 = layer_body1(t8, t3)
    return t8


@torch.compiler.nested_compile_region
def layer_body3(t1, t2, x3, c1, x5):
    t9 = layer_body2(t1, x3, x5)
    t9 = layer_body2(t9, t2, x5)
    t9 = layer_body2(t9, c1, x5)
    return t9


def model(x1, x2, c1, x3, x4, x5):
    t10 = layer_body3(x4, x2, x3, c1, x5)
    t10 = layer_body3(t10, x1, x3, c1, x5)
    return t10


def run(model):
    x1 = torch.tensor(-1.492, dtype=torch.float64).requires_grad_()
    x2 = torch.tensor(-0.373, dtype=torch.float64).requires_grad_()
    c1 = torch.tensor(1.866, dtype=torch.float64)
    x3 = torch.tensor(1.694, dtype=torch.float64).requires_grad_()
    x4 = torch.tensor(0.403, dtype=torch.float64).requires_grad_()
    x5 = torch.tensor(-0.629, dtype=torch.float64).requires_grad_()
    out = model(x1, x2, c1, x3, x4, x5)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if "'Module' object has no attribute '" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
