# After a custom op's backward has changed, the disk cache serves the old one
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._functorch.config
import torch._inductor.config
import torch.compiler.config

@torch.library.custom_op("demo::wave", mutates_args=())
def wave(t: torch.Tensor) -> torch.Tensor:
    return t.sin().contiguous()


wave.register_fake(lambda t: t.new_empty(t.shape))
keep_input = lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
formula = lambda ctx, g: g * ctx.saved_tensors[0]
wave.register_autograd(formula, setup_context=keep_input)


def model(x1):
    t1 = wave(x1)
    return t1


def run(model):
    # An earlier call.
    wave.register_autograd(lambda ctx, g: -g, setup_context=keep_input)
    try:
        x1 = torch.tensor([[-0.031, -1.007, -1.315], [-1.101, 1.026, -1.58]], dtype=torch.float64).requires_grad_()
        out = model(x1)
        out.backward(torch.tensor([[1.515, -1.593, -1.158], [1.922, -0.755, 0.254]], dtype=torch.float64))
    finally:
        wave.register_autograd(formula, setup_context=keep_input)
    torch._dynamo.reset_code_caches()

    x1 = torch.tensor([[-1.492, -0.568, -0.56], [-1.32, 1.265, 0.302]], dtype=torch.float64).requires_grad_()
    out = model(x1)
    out_cotangent = torch.tensor([[-1.889, -0.123, 1.133], [-0.749, 0.184, -0.12]], dtype=torch.float64)
    out.backward(out_cotangent)
    return x1.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
with torch.compiler.config.patch(cache_key_tag=os.urandom(8).hex()):
    with torch._functorch.config.patch(enable_autograd_cache=True):
        with torch._inductor.config.patch(fx_graph_cache=True):
            actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
