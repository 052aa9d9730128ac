# torch.cond fails an internal assertion on a branch that uses torch.autograd.forward_ad
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
from torch.autograd import forward_ad

def cond(pred, true_fn, false_fn, operands):
    if torch.compiler.is_compiling() or torch._subclasses.fake_tensor.is_fake(pred):
        return torch.cond(pred, true_fn, false_fn, operands)
    # The same without the compiler, which torch.cond would call. Every operand gets a gradient, if only zeros.
    result = (true_fn if pred else false_fn)(*operands)
    return result + sum(t[None][:0].sum() for t in operands).to(result.dtype)


def model(x1):
    def if_true1(x1):
        def body1(t1):
            return t1

        with forward_ad.dual_level():
            t2, t3 = forward_ad.unpack_dual(body1(forward_ad.make_dual(x1.clone(), 2 * x1)))
        return t3.clone(memory_format=torch.contiguous_format)

    def if_false1(x1):
        return x1.clone(memory_format=torch.contiguous_format)

    t4 = cond(x1.sum() > 0.0005, if_true1, if_false1, [x1])
    return t4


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
    if 'InferenceMode::is_enabled' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
