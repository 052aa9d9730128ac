"""A backend of your own: gradsift fuzz --pipeline aot --preload examples/own_backend.py --backend no_negations"""

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd

aten = torch.ops.aten


def replace_negations(module, example_inputs):
    for node in module.graph.find_nodes(op="call_function", target=aten.neg.default):
        node.target, node.args = aten.mul.Tensor, (*node.args, -1)
    module.recompile()
    return make_boxed_func(module)


torch._dynamo.register_backend(aot_autograd(fw_compiler=replace_negations), name="no_negations")
