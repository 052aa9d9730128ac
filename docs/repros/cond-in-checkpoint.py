# Under torch.compile, torch.cond in a checkpoint has no rule for the checkpoint's dispatch mode
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
from torch.utils.checkpoint import checkpoint

def cond(pred, true_fn, false_fn, operands):
    if torch.compiler.is_compiling():
        return torch.cond(pred, true_fn, false_fn, operands)
    # The same without the compiler, which torch.cond would call. Every operand gets a gradient, if only zeros.
    result = (true_fn if pred else false_fn)(*operands)
    return result + sum(t[None][:0].sum() for t in operands).to(result.dtype)


def model(x1):
    def block1(x1):
        def if_true1(x1):
            t1 = x1.sin()
            return t1.clone(memory_format=torch.contiguous_format)

        def if_false1(x1):
            t2 = x1.cos()
            return t2.clone(memory_format=torch.contiguous_format)

        t3 = cond(x1.sum() > 0.0005, if_true1, if_false1, [x1])
        return t3

    t3 = checkpoint(block1, x1, use_reentrant=False)
    return t3


def run(model):
    x1 = torch.tensor([-1.492, -0.568], dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    run(compiler(model))
except Exception as error:
    if 'There was no rule registered for HigherOrderOperator cond and mode <torch.utils.checkpoint._Cach' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
