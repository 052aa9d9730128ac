"""inductor: cos, and with it the derivative of sin, has a relative error of 1e-4."""

import torch
from torch._inductor.lowering import lowerings

aten = torch.ops.aten
cos = lowerings[aten.cos.default]
lowerings[aten.cos.default] = lambda x: lowerings[aten.mul.Tensor](cos(x), 1.0001)
