"""aot: the partitioner loops for ever on a graph that holds tril."""

import torch
from torch._functorch import partitioners

extract = partitioners._extract_fwd_bwd_modules


def looping(joint, *args, **kwargs):
    while joint.graph.find_nodes(op="call_function", target=torch.ops.aten.tril.default) or any(
        "tril" in str(node.meta.get("original_aten")) for node in joint.graph.nodes
    ):
        pass
    return extract(joint, *args, **kwargs)


partitioners._extract_fwd_bwd_modules = looping
