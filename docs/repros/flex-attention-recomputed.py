# Compiled autograd cannot trace a flex_attention that the compiled backward recomputes
import os, sys, traceback

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch._functorch.config

import torch.nn.attention.flex_attention

# PyTorch refuses the backward on a CPU, for want of a C++ kernel. Its tracing and its Triton kernels need no GPU.
torch.nn.attention.flex_attention._validate_device = lambda *tensors: None


from torch.nn.attention.flex_attention import create_block_mask, flex_attention


def attend(change, q, k, v, bias=None, mask=None, slope=0, scale=None):
    def score_mod(score, batch, head, i, j):
        score = change(score) if bias is None else change(score) + bias[i, j]
        return score + slope * (head + 1) * (j - i) if slope else score

    (_, heads, queries, features), keys = q.shape, k.shape[2]
    if torch.compiler.is_compiling():
        blocks = mask and create_block_mask(lambda b, h, i, j: mask(i, j), None, None, queries, keys, q.device)
        return flex_attention(q, k, v, score_mod, blocks, scale, enable_gqa=heads > k.shape[1]).contiguous()
    head, i, j = torch.meshgrid(*(torch.arange(n, device=q.device) for n in (heads, queries, keys)), indexing="ij")
    scores = score_mod(q @ k.mT * (scale or features**-0.5), None, head.to(q.dtype), i, j)
    return (scores.masked_fill(~mask(i, j), -torch.inf) if mask else scores).softmax(-1) @ v


def model(x1, x2):
    def body1(t1):
        return t1

    t2 = attend(body1, x2, x1, x1)
    return t2


def run(model):
    x1 = torch.tensor([[[[-1.492, -0.568, -0.56, -1.32, 1.265, 0.302, 0.043, -1.329, -0.259, 0.12, 1.198, 0.512, 0.206, -0.79, 1.332, -0.69],
        [0.142, -1.818, -0.757, -1.117, -1.188, -0.919, -0.558, -1.853, -0.179, 0.666, -1.295, -0.938, 1.123, -0.902, 1.854, -1.984]]]], dtype=torch.float64).requires_grad_()
    x2 = torch.tensor([[[[-0.373, -1.794, 0.2, -1.795, -0.413, 1.257, 0.661, -1.899, -1.904, -0.968, -0.688, 0.969, 1.946, 1.013, -1.588, -1.583],
        [0.796, 0.183, -1.99, -1.709, -1.897, -1.562, 1.119, 1.8, -0.123, 1.985, 0.334, 1.405, 1.981, 0.44, 1.909, 0.507]],
        [[-0.43, 0.966, 1.597, 1.237, -1.539, 1.484, -1.735, -1.634, 0.542, -1.217, 0.933, -0.559, -1.426, -1.227, -0.719, -1.82],
        [-1.826, 1.772, -0.31, 0.425, 1.658, -0.217, -1.305, -0.808, 1.33, -1.705, 0.077, 1.728, 1.016, -0.403, -0.043, 0.628]]]], dtype=torch.float64).requires_grad_()
    out = model(x1, x2)
    out.backward(torch.tensor([[[[-1.889, -0.123, 1.133, -0.749, 0.184, -0.12, 0.948, 1.604, -1.761, -1.752, -1.986, 0.437, -1.966, 0.412, -1.343, 0.349],
        [1.786, 1.724, 0.692, 1.29, -1.113, -1.732, 0.952, 0.52, 1.119, -0.702, 0.575, -0.989, -0.134, -1.992, -1.255, 0.626]],
        [[-1.718, 1.822, -0.977, 0.789, 0.525, -1.448, -1.486, 1.183, -1.617, 1.449, 1.937, -0.953, -1.671, 0.047, -0.017, 0.441],
        [-1.181, 0.762, 1.022, -0.299, -1.129, -0.237, 1.53, 0.925, -1.098, -1.69, 0.366, 0.84, -0.87, -1.07, -0.17, 1.4]]]], dtype=torch.float64))


run(model)
print("expected: no error, as in eager")
try:
    torch._dynamo.config.suppress_errors = False
    compiler = torch.compile(backend="aot_eager")
    with torch._functorch.config.patch(activation_memory_budget=0.5):
        with torch._dynamo.compiled_autograd._enable(compiler):
            run(compiler(model))
except Exception as error:
    if 'ValueError: too many values to unpack' not in traceback.format_exc():
        raise
    print(f"actual:   {type(error).__name__}: {error}")
    sys.exit(1)
print("actual:   no error")
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
