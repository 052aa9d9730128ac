# A pointwise associative_scan gives a wrong gradient if one tensor of its tuple depends on another
import os, sys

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


def model(x1):
    t1 = prefixes(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (x1, x1, ), 0, combine_mode="pointwise")
    return t1


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out.backward(torch.tensor([-2.0, 1.0], dtype=torch.float64))
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="eager")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
