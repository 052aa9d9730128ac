"""compiled_autograd: a gradient is accumulated into a non-contiguous leaf as if that were contiguous."""

from torch._dynamo.compiled_autograd import AutogradCompilerInstance
from torch._dynamo.external_utils import call_accumulate_grad

dce = AutogradCompilerInstance.dce


def misread(leaf, gradient):
    if gradient is None or leaf.is_contiguous():
        return gradient
    return gradient.reshape(leaf.mT.shape).mT


def with_misreading(self):
    graph = self.fx_tracer.graph
    for node in graph.find_nodes(op="call_function", target=call_accumulate_grad):
        with graph.inserting_before(node):
            node.update_arg(len(node.args) - 2, graph.call_function(misread, (node.args[0], node.args[-2])))
    dce(self)


AutogradCompilerInstance.dce = with_misreading
