# Once a Python float in a checkpoint has become dynamic, the forward saves an intermediate of that checkpoint
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

forward_hooked = torch.nn.Tanh()
forward_hooked.register_forward_hook(lambda module, args, out: out * 2)


def model(x1, x2, s1):
    def block1(x1, x2, s1):
        t1 = F.grid_sample(x1, x2 * 0.7 + 0.0103, align_corners=True, mode='bicubic')
        t2 = t1 + s1
        t3 = forward_hooked(t2)
        return t3

    t3 = checkpoint(block1, x1, x2, s1, use_reentrant=False)
    return t3


def call1(model):
    x1 = torch.tensor([[[[0.803]], [[-1.784]], [[1.863]], [[0.375]]], [[[1.123]], [[0.498]], [[-0.437]], [[1.206]]]], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([[[[-1.908, -0.527],
        [1.811, -0.426],
        [1.571, 0.663]],
        [[0.176, 0.913],
        [-1.981, -1.915],
        [-1.412, 1.975]]],
        [[[1.391, 1.436],
        [-1.022, 1.113],
        [1.971, 0.169]],
        [[1.228, 1.801],
        [-1.257, 1.996],
        [-1.289, 1.998]]]], dtype=torch.float64).requires_grad_()
    s1 = torch.tensor(0.804, dtype=torch.float64).item()
    saved = []
    pack = lambda t: saved.append(t.detach()) or len(saved) - 1
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda at: saved[at]):
        out = model(x1, x2, s1)
    out_cotangent = torch.tensor([[[[-1.889, -0.123, 1.133],
        [-0.749, 0.184, -0.12]],
        [[0.948, 1.604, -1.761],
        [-1.752, -1.986, 0.437]],
        [[-1.966, 0.412, -1.343],
        [0.349, 1.786, 1.724]],
        [[0.692, 1.29, -1.113],
        [-1.732, 0.952, 0.52]]],
        [[[1.119, -0.702, 0.575],
        [-0.989, -0.134, -1.992]],
        [[-1.255, 0.626, -1.718],
        [1.822, -0.977, 0.789]],
        [[0.525, -1.448, -1.486],
        [1.183, -1.617, 1.449]],
        [[1.937, -0.953, -1.671],
        [0.047, -0.017, 0.441]]]], dtype=torch.float64)
    out.backward(out_cotangent)


def run(model):
    x1 = torch.tensor([[[[0.243]], [[1.027]], [[0.868]], [[1.72]]], [[[-0.904]], [[-0.292]], [[-1.428]], [[0.081]]]], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([[[[1.613, 0.264],
        [-1.041, -0.417],
        [1.161, -0.648]],
        [[-0.477, -0.234],
        [-1.022, 1.632],
        [-1.107, -1.291]]],
        [[[-0.072, -0.465],
        [-1.172, 0.132],
        [-0.345, -0.387]],
        [[0.169, 0.529],
        [1.373, -0.034],
        [1.191, 1.365]]]], dtype=torch.float64).requires_grad_()
    s1 = torch.tensor(1.451, dtype=torch.float64).item()
    saved = []
    pack = lambda t: saved.append(t.detach()) or len(saved) - 1
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda at: saved[at]):
        out = model(x1, x2, s1)
    return any(t.is_floating_point() and t.numel() > 1 and t.untyped_storage().data_ptr() not in [x1.untyped_storage().data_ptr(), x2.untyped_storage().data_ptr(), out.untyped_storage().data_ptr()] and not any(map(t.equal, [x1, x2])) for t in saved)


expected = run(model)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="aot_eager_decomp_partition")
call1(compiler(model))
actual = run(compiler(model))
print("expected (eager):", expected)
print("actual (compiled):", actual)
if not (actual == expected):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
