"""dynamo: the graph makes a dual tensor with its value and its tangent swapped."""

from torch._dynamo.output_graph import OutputGraph

call_user_compiler = OutputGraph.call_user_compiler


def swapping(self, graph, *rest):
    for node in graph.graph.nodes:
        if getattr(node.target, "__name__", "") == "_make_dual":
            node.args = (node.args[1], node.args[0], *node.args[2:])
    graph.recompile()
    return call_user_compiler(self, graph, *rest)


OutputGraph.call_user_compiler = swapping
