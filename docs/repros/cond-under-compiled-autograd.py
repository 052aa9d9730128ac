# Compiled autograd cannot trace the branches of torch.cond in a compiled backward
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def cond(pred, true_fn, false_fn, operands):
    if torch.compiler.is_compiling():
        return torch.cond(pred, true_fn, false_fn, operands)
    # The same without the compiler, which torch.cond would call. Every operand gets a gradient, if only zeros.
    result = (true_fn if pred else false_fn)(*operands)
    return result + sum(t[None][:0].sum() for t in operands).to(result.dtype)


def model(x1):
    def if_true1(x1):
        t1 = x1.sin()
        return t1.clone(memory_format=torch.contiguous_format)

    def if_false1(x1):
        t2 = x1.cos()
        return t2.clone(memory_format=torch.contiguous_format)

    t3 = cond(x1.sum() > 0.0005, if_true1, if_false1, [x1])
    return t3


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([-1.889, -0.123], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(compiler(model))
except Exception as error:
    if "This higher order operator doesn't work unless it is captured completely with torch.compile. Got" not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
