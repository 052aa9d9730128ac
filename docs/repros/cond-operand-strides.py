# Inductor passes the branches of torch.cond a view with other strides than it compiled them for
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch

def cond(pred, true_fn, false_fn, operands):
    if torch.compiler.is_compiling() or torch._subclasses.fake_tensor.is_fake(pred):
        return torch.cond(pred, true_fn, false_fn, operands)
    # The same without the compiler, which torch.cond would call. Every operand gets a gradient, if only zeros.
    result = (true_fn if pred else false_fn)(*operands)
    return result + sum(t[None][:0].sum() for t in operands).to(result.dtype)


def model(x1):
    t1 = x1 * 2
    t2 = t1[0]
    def if_true1(t2):
        return t2.clone(memory_format=torch.contiguous_format)

    def if_false1(t2):
        return t2.clone(memory_format=torch.contiguous_format)

    t3 = cond(t2.sum() > 0.0005, if_true1, if_false1, [t2])
    return t3


def run(model):
    x1 = torch.tensor([[-3.0, -1.0], [-1.0, -2.0]], dtype=torch.float64).mT.contiguous().mT.requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="inductor")
    run(compiler(model))
except Exception as error:
    if 'expected size' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
