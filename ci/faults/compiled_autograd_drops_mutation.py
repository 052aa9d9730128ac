"""compiled_autograd: dead-code elimination removes a buffer update that the backward makes."""

import torch
from torch._dynamo.compiled_autograd import AutogradCompilerInstance

dce = AutogradCompilerInstance.dce


def overeager(self):
    for node in self.fx_tracer.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        if not node.users:
            self.fx_tracer.graph.erase_node(node)
    dce(self)


AutogradCompilerInstance.dce = overeager
