# Inductor moves a write through a view of a complex tensor past a read of it, which gives linalg.eig a NaN gradient
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch
import torch.nn.functional as F

def model(x1, c1, x2):
    t1 = torch.linalg.eig(x2)[1].abs()
    t2 = F.max_unpool2d(x1, c1.to(torch.int64), kernel_size=(3, 2), output_size=(2, 2, 3, 5))
    return t1, t2


def run(model):
    x1 = torch.tensor([[[[-1.492, -0.568]], [[-0.56, -1.32]]], [[[1.265, 0.302]], [[0.043, -1.329]]]], dtype=torch.float64).requires_grad_()
    c1 = torch.tensor([[[[1.0, 3.0]], [[0.0, 13.0]]], [[[5.0, 7.0]], [[11.0, 3.0]]]], dtype=torch.float64)
    x2 = torch.tensor([[[1.866, -0.123], [0.323, -1.329]]], dtype=torch.float64).requires_grad_()
    out1, out2 = model(x1, c1, x2)
    out1_cotangent = torch.tensor([[[-1.889, -0.123], [1.133, -0.749]]], dtype=torch.float64)
    out2_cotangent = torch.tensor([[[[0.403, 1.47, -1.244, 1.487, -1.108],
        [0.402, 1.342, 1.104, -1.833, -0.768],
        [1.542, -0.28, -0.338, 1.546, -0.883]],
        [[1.12, 0.822, 1.58, 0.097, 0.041],
        [1.851, -0.185, -0.08, -0.572, -1.975],
        [-0.793, -1.38, -1.874, 0.333, 1.149]]],
        [[[-1.508, -1.371, -1.257, 0.866, 1.963],
        [-1.371, -0.61, 1.552, 0.95, 0.345],
        [1.07, -1.707, 0.134, -1.728, 1.078]],
        [[1.283, 1.116, 0.256, 1.046, 0.601],
        [0.696, -1.939, 1.599, 1.029, 1.806],
        [-0.254, 1.96, -0.226, -0.169, -1.901]]]], dtype=torch.float64)
    torch.autograd.backward([out1, out2], [out1_cotangent, out2_cotangent])
    return x2.grad


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
print("largest difference:", (actual - expected).abs().max().item())
if not torch.allclose(actual, expected, rtol=1e-09, atol=4.11e-10):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
