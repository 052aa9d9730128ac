# A generic associative_scan of two elements fails on fake tensors if its function closes over a tensor of no dimensions
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

def prefixes(combine, parts, dim, reverse=False, combine_mode="generic"):
    if torch.compiler.is_compiling():
        totals = torch._higher_order_ops.associative_scan(combine, parts, dim, reverse, combine_mode)
        return totals[-1].clone(memory_format=torch.contiguous_format)
    items, totals = list(zip(*(part.unbind(dim) for part in parts))), []
    for item in items[::-1] if reverse else items:
        totals.append(combine(totals[-1], item) if totals else item)
    return torch.stack([total[-1] for total in (totals[::-1] if reverse else totals)], dim).contiguous()


def model(x1, x2):
    t1 = prefixes(lambda a, b: (a[0] + b[0] + x1 * a[0] * b[0],), (x2, ), 0)
    return t1


def run(model):
    x1 = torch.tensor(-3.0, dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([-1.0, -3.0], dtype=torch.float64).requires_grad_()
    out = model(x1, x2)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    run(compiler(model))
except Exception as error:
    if 'out of range for tensor of size' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
