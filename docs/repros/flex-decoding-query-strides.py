# flex_attention reads a short query with the wrong strides, if it is computed from a permuted tensor and not saved for the backward
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"

import torch

# Set-up begins.
device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cpu":
    from gpu_emulation import emulate_gpu

    emulate_gpu()
# Set-up ends.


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


def model(c1, c2, x1):
    t1 = -c1
    def body1(t2):
        return t2

    t3 = attend(body1, t1, c2, c2)
    t4 = t3 + x1
    return t4


def run(model, dtype=None):
    c1 = torch.tensor([[[[-1.492, -0.568, -0.56, -1.32, 1.265, 0.302, 0.043, -1.329, -0.259, 0.12, 1.198, 0.512, 0.206, -0.79, 1.332, -0.69],
        [0.142, -1.818, -0.757, -1.117, -1.188, -0.919, -0.558, -1.853, -0.179, 0.666, -1.295, -0.938, 1.123, -0.902, 1.854, -1.984]],
        [[-0.966, -1.843, -0.505, -1.172, -1.84, 1.626, -1.495, -1.642, 1.138, 0.778, -0.967, -0.08, 1.478, -0.797, -0.425, 1.077],
        [-1.415, -0.175, -0.154, -1.466, -0.409, -0.141, -0.688, -1.958, -0.52, 1.213, -0.413, 0.313, 1.313, -0.961, -0.024, -0.721]]]], dtype=torch.float32, device=device).to(dtype=dtype).contiguous(memory_format=torch.channels_last)
    c2 = torch.tensor([[[[-0.373, -1.794, 0.2, -1.795, -0.413, 1.257, 0.661, -1.899, -1.904, -0.968, -0.688, 0.969, 1.946, 1.013, -1.588, -1.583],
        [0.796, 0.183, -1.99, -1.709, -1.897, -1.562, 1.119, 1.8, -0.123, 1.985, 0.334, 1.405, 1.981, 0.44, 1.909, 0.507]],
        [[-0.43, 0.966, 1.597, 1.237, -1.539, 1.484, -1.735, -1.634, 0.542, -1.217, 0.933, -0.559, -1.426, -1.227, -0.719, -1.82],
        [-1.826, 1.772, -0.31, 0.425, 1.658, -0.217, -1.305, -0.808, 1.33, -1.705, 0.077, 1.728, 1.016, -0.403, -0.043, 0.628]]]], dtype=torch.float32, device=device).to(dtype=dtype)
    x1 = torch.tensor(1.866, dtype=torch.float32, device=device).to(dtype=dtype).requires_grad_()
    out = model(c1, c2, x1)
    return out


expected = run(model, dtype=torch.float64)
torch._dynamo.config.suppress_errors = False
compiler = torch.compile(backend="inductor")
actual = run(compiler(model))
print("eager:", run(model))
print("expected (float64):", expected)
print("actual (compiled):", actual)
print("largest difference:", (actual - expected).abs().max().item())
if not torch.allclose(actual.double(), expected, rtol=2e-05, atol=2.09e-05):
    sys.exit(1)
if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
    raise RuntimeError("nothing was compiled, so the bug may still be there")
