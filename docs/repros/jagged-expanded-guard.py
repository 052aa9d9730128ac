# Dynamo's guards fail at once on a jagged input whose values are expanded
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

offsets = {}


def jagged(t):
    ends = offsets.setdefault(len(t), torch.tensor([0, 1, len(t)], device=t.device))
    return torch.nested.nested_tensor_from_jagged(t, ends).detach()


def forward(x1):
    return x1


def model(x1, out_cotangent):
    out = forward(x1)
    ((out * out_cotangent).sum()).backward()
    return out.detach()


def run(model):
    x1 = jagged(torch.tensor([[-3.0, -1.0], [-1.0, -2.0]], dtype=torch.float64)).requires_grad_()
    out = model(x1, jagged(torch.tensor(-2.0, dtype=torch.float64).expand(2, 2)))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="eager")
    run(compiler(model))
except Exception as error:
    if 'Guard failed on the same frame it was created. This is a bug - please create an issue.Guard fail' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
