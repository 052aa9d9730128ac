"""dynamo: a later call of a nested compile region is passed the last operand of its first call."""

import torch
from torch._dynamo.output_graph import OutputGraph

call_user_compiler = OutputGraph.call_user_compiler


def reusing(self, graph, *rest):
    first = {}
    for node in graph.graph.find_nodes(op="call_function", target=torch.ops.higher_order.invoke_subgraph):
        last = first.setdefault(node.args[1], node.args[-1])
        if len(node.args) > 3:
            node.args = (*node.args[:-1], last)
    graph.recompile()
    return call_user_compiler(self, graph, *rest)


OutputGraph.call_user_compiler = reusing
