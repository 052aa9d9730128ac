"""inductor: index_put ignores `accumulate`, so repeated indices lose contributions."""

import torch
from torch._inductor.lowering import lowerings

for overload in (torch.ops.aten.index_put.default, torch.ops.aten.index_put_.default):
    lowerings[overload] = lambda x, indices, values, accumulate=False, plain=lowerings[overload]: plain(
        x, indices, values, False
    )
