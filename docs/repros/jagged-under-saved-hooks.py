# When saved-tensor hooks hand back another tensor for a jagged tensor's offsets, the compiled backward returns a gradient with another ragged size
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

offsets = {}


def jagged(t):
    ends = offsets.setdefault(len(t), torch.tensor([0, 1, len(t)], device=t.device))
    return torch.nested.nested_tensor_from_jagged(t, ends).detach()


def model(x1):
    t1 = torch.minimum(x1, x1)
    return t1


def run(model):
    x1 = jagged(torch.tensor([[-3.0], [-1.0]], dtype=torch.float64)).requires_grad_()
    saved = []
    pack = lambda t: saved.append(t.detach()) or len(saved) - 1
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda at: saved[at]):
        out = model(x1)
    out_cotangent = jagged(torch.tensor([[-2.0], [1.0]], dtype=torch.float64))
    out.backward(out_cotangent)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    run(compiler(model))
except Exception as error:
    if 'Function CompiledFunctionBackward returned an invalid gradient at index' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
