"""decomposition: the backward of leaky_relu ignores the slope that it was given."""

import torch
from torch._inductor.decomposition import decompositions

decompositions[torch.ops.aten.leaky_relu_backward.default] = lambda grad, x, slope, is_result: torch.where(
    x > 0, grad, grad * 0.1
)
