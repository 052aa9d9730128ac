"""dynamo: the graph of an optimizer's step loses its first in-place update of a running average."""

from torch._dynamo.output_graph import OutputGraph

call_user_compiler = OutputGraph.call_user_compiler


def dropping(self, graph, *rest):
    if "torch/optim/" in self.root_tx.f_code.co_filename:
        updates = [node for node in graph.graph.nodes if "mul_" in str(node.target) or "lerp_" in str(node.target)]
        for node in updates[:1]:
            node.replace_all_uses_with(node.args[0])
            graph.graph.erase_node(node)
        graph.recompile()
    return call_user_compiler(self, graph, *rest)


OutputGraph.call_user_compiler = dropping
