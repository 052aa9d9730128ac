"""dynamo: an op's `alpha` keyword does not reach the graph."""

from torch._dynamo.output_graph import OutputGraph

call_user_compiler = OutputGraph.call_user_compiler


def without_alpha(self, module, *args, **kwargs):
    for node in module.graph.nodes:
        # Not in the graphs of compiled autograd, whose targets are ATen overloads.
        if "alpha" in node.kwargs and not hasattr(node.target, "overloadpacket"):
            node.kwargs = {name: value for name, value in node.kwargs.items() if name != "alpha"}
    module.recompile()
    return call_user_compiler(self, module, *args, **kwargs)


OutputGraph.call_user_compiler = without_alpha
