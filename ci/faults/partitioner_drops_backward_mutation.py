"""aot: the partitioner takes a buffer update in the backward for dead code."""

import torch
from torch._functorch import partitioners

extract = partitioners._extract_fwd_bwd_modules


def pruned(*args, **kwargs):
    forward, backward = extract(*args, **kwargs)
    for node in backward.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        if not node.users:
            backward.graph.erase_node(node)
    backward.recompile()
    return forward, backward


partitioners._extract_fwd_bwd_modules = pruned
