"""inductor: a graph pass takes abs for a no-op."""

import torch
from torch._inductor import config


def remove_abs(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.abs.default):
        node.target = torch.ops.aten.clone.default


config.post_grad_custom_post_pass = remove_abs
