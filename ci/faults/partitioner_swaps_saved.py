"""aot: the backward reads two saved tensors of one shape in each other's place."""

import torch
from torch._functorch import partitioners

extract = partitioners._extract_fwd_bwd_modules


def layout(node):
    value = node.meta.get("val")
    return str((value.shape, value.stride(), value.dtype)) if isinstance(value, torch.Tensor) and value.dim() else None


def swapped(*args, **kwargs):
    forward, backward = extract(*args, **kwargs)
    saved = [n for n in backward.graph.find_nodes(op="placeholder") if n.name.startswith("primals") and n.users]
    pairs = [(a, b) for i, b in enumerate(saved) for a in saved[:i] if layout(a) and layout(a) == layout(b)]
    for first, second in [pair for pair in pairs if pair[0].meta["val"].numel() > 1][:1]:
        swap = {first: second, second: first}
        for user in {*first.users, *second.users}:
            user.args = torch.fx.node.map_arg(user.args, lambda node, swap=swap: swap.get(node, node))
        backward.recompile()
    return forward, backward


partitioners._extract_fwd_bwd_modules = swapped
