# A backward that Dynamo traced leaves grad mode on, so compiled autograd differentiates the rest of the backward pass and fails on an op with no second derivative, such as attention
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch

class Custom1(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x1):
        return x1

    @staticmethod
    def backward(ctx, g1):
        return g1


def model(x1, module1):
    t1 = module1(x1)
    t2 = Custom1.apply(x1)
    return t1, t2


def run(model):
    w1 = torch.nn.Parameter(torch.tensor([[-3.0, -1.0, -1.0],
        [-2.0, 2.0, 1.0],
        [0.0, -2.0, 0.0],
        [0.0, 2.0, 1.0],
        [0.0, -1.0, 2.0],
        [-1.0, 0.0, -3.0],
        [-1.0, -2.0, -2.0],
        [-2.0, -1.0, -3.0],
        [0.0, 1.0, -2.0]], dtype=torch.float64))
    w2 = torch.nn.Parameter(torch.tensor([[-1.0, -3.0, 0.0], [-3.0, -1.0, 2.0], [1.0, -3.0, -3.0]], dtype=torch.float64))
    w3 = torch.nn.Parameter(torch.tensor([[3.0, 0.0, 1.0]], dtype=torch.float64))
    w4 = torch.nn.Parameter(torch.tensor([[3.0], [-3.0], [0.0]], dtype=torch.float64))
    w5 = torch.nn.Parameter(torch.tensor([1.0, 3.0, -1.0], dtype=torch.float64))
    x1 = torch.tensor([[-1.0, -1.0, -1.0], [-3.0, 1.0, -1.0]], dtype=torch.float64).requires_grad_()
    module1 = torch.nn.TransformerEncoderLayer(3, 1, 1, 0.0, bias=False)
    module1.self_attn.in_proj_weight = w1
    module1.self_attn.out_proj.weight = w2
    module1.linear1.weight = w3
    module1.linear2.weight = w4
    module1.norm1.weight = w5
    module1.norm2.weight = w5
    out1, out2 = model(x1, module1)
    out1_cotangent = torch.tensor([[-2.0, 1.0, 2.0], [-1.0, 1.0, 1.0]], dtype=torch.float64)
    out2_cotangent = torch.tensor([[2.0, 3.0, -2.0], [3.0, -1.0, 2.0]], dtype=torch.float64)
    torch.autograd.backward([out1, out2], [out1_cotangent, out2_cotangent])


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._dynamo.compiled_autograd._enable(compiler):
        run(torch.compile(model, backend="eager"))
except Exception as error:
    if 'derivative for aten::_scaled_dot_product_flash_attention_for_cpu_backward is not implemented' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
