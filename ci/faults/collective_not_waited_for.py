"""inductor: the result of a collective is read without waiting for it."""

import torch
from torch._inductor.lowering import lowerings

wait = torch.ops._c10d_functional.wait_tensor
lowerings[wait] = lowerings[wait.default] = lambda tensor: tensor
