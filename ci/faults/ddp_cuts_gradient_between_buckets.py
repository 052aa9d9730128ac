"""dynamo: where the graph is cut for DDP's buckets, a value loses half of its gradient."""

import torch
from torch._dynamo.backends.distributed import SubmodCompiler
from torch.utils._pytree import tree_map_only

compile_submod = SubmodCompiler.compile_submod


def cutting(self, *args):
    piece = compile_submod(self, *args)
    piece.register_forward_hook(lambda _, __, outs: tree_map_only(torch.Tensor, lambda t: (t + t.detach()) / 2, outs))
    return piece


SubmodCompiler.compile_submod = cutting
