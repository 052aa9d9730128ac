"""inductor: sigmoid is lowered with the sign of its argument flipped."""

import torch
from torch._inductor.lowering import lowerings

aten = torch.ops.aten
sigmoid = lowerings[aten.sigmoid.default]
lowerings[aten.sigmoid.default] = lambda x: sigmoid(lowerings[aten.neg.default](x))
