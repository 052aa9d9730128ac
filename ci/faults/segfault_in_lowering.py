"""inductor: lowering cumsum reads a null pointer."""

import ctypes

import torch
from torch._inductor.lowering import lowerings

lowerings[torch.ops.aten.cumsum.default] = lambda *args, **kwargs: ctypes.string_at(0)
