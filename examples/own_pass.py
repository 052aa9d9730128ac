"""An Inductor pass of your own: gradsift fuzz --preload examples/own_pass.py --focus neg"""

import torch
import torch._inductor.config

aten = torch.ops.aten


def replace_negations(graph):
    for node in graph.find_nodes(op="call_function", target=aten.neg.default):
        node.target, node.args = aten.mul.Tensor, (*node.args, -1)


torch._inductor.config.post_grad_custom_post_pass = replace_negations
