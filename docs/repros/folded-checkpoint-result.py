# The partitioner finds no cut when Inductor folds away the result of a selective checkpoint
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.checkpoint import CheckpointPolicy, create_selective_checkpoint_contexts

def save_the_rest():
    def policy(ctx, op, *args, **kwargs):
        product = op in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default, torch.ops.aten.mul.Tensor)
        return CheckpointPolicy.MUST_SAVE if not product else CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)


def model(x1):
    def block1(x1):
        t1 = x1.max(0).values
        t2 = t1 * 1
        return t2

    t2 = checkpoint(block1, x1, use_reentrant=False, context_fn=save_the_rest)
    return t2


def run(model):
    x1 = torch.tensor([-3.0, -1.0], dtype=torch.float64).requires_grad_()
    out = model(x1)


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="inductor")
    run(compiler(model))
except Exception as error:
    if 'AOT Autograd failed to partition the joint forward-backward graph.' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
