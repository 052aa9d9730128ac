# Eager backpropagates through uninitialised noise for rrelu in a checkpoint
import os, sys

# Any other error means that the script cannot run here, which 125 tells `git bisect run`.
sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(125))

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

def model(x1):
    def block1(x1):
        t1 = F.rrelu(x1.contiguous(), training=True)
        return t1

    t1 = checkpoint(block1, x1, use_reentrant=False)
    return t1


def plain_model(x1):
    t1 = F.rrelu(x1.contiguous(), training=True)
    return t1


def run(model):
    x1 = torch.tensor([[-3.0, -1.0, -1.0, -2.0, 2.0, 1.0, 0.0],
        [-2.0, 0.0, 0.0, 2.0, 1.0, 0.0, -1.0],
        [2.0, -1.0, 0.0, -3.0, -1.0, -2.0, -2.0],
        [-2.0, -1.0, -3.0, 0.0, 1.0, -2.0, -2.0],
        [2.0, -2.0, 3.0, -3.0, -2.0, -3.0, -1.0]], dtype=torch.float64).requires_grad_()
    torch.manual_seed(0)
    out = model(x1)
    out.backward(torch.tensor([[-2.0, 1.0, 2.0, -1.0, 1.0, 1.0, 2.0],
        [3.0, -2.0, -2.0, -2.0, 2.0, -2.0, 2.0],
        [-2.0, 1.0, 3.0, 3.0, 2.0, 3.0, -1.0],
        [-2.0, 2.0, 2.0, 2.0, -1.0, 2.0, -1.0],
        [1.0, -2.0, -2.0, 2.0, -2.0, 3.0, -1.0]], dtype=torch.float64))
    return x1.grad


def plain_run(model):
    x1 = torch.tensor([[-3.0, -1.0, -1.0, -2.0, 2.0, 1.0, 0.0],
        [-2.0, 0.0, 0.0, 2.0, 1.0, 0.0, -1.0],
        [2.0, -1.0, 0.0, -3.0, -1.0, -2.0, -2.0],
        [-2.0, -1.0, -3.0, 0.0, 1.0, -2.0, -2.0],
        [2.0, -2.0, 3.0, -3.0, -2.0, -3.0, -1.0]], dtype=torch.float64).requires_grad_()
    torch.manual_seed(0)
    out = model(x1)
    out.backward(torch.tensor([[-2.0, 1.0, 2.0, -1.0, 1.0, 1.0, 2.0],
        [3.0, -2.0, -2.0, -2.0, 2.0, -2.0, 2.0],
        [-2.0, 1.0, 3.0, 3.0, 2.0, 3.0, -1.0],
        [-2.0, 2.0, 2.0, 2.0, -1.0, 2.0, -1.0],
        [1.0, -2.0, -2.0, 2.0, -2.0, 3.0, -1.0]], dtype=torch.float64))
    return x1.grad


expected = plain_run(plain_model)
actual = run(model)
print("expected (without checkpoints):", expected)
print("actual (eager):", actual)
if not torch.allclose(actual, expected, rtol=1e-09, atol=1e-09):
    sys.exit(1)
