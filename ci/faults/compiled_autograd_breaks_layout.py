"""compiled_autograd: `.grad` is made contiguous, whatever the strides of its leaf."""

from torch._dynamo.compiled_autograd import AutogradCompilerInstance
from torch._dynamo.external_utils import call_accumulate_grad

dce = AutogradCompilerInstance.dce


def flatten_layout(leaf):
    if leaf.grad is not None:
        leaf.grad = leaf.grad.contiguous()


def with_contiguous_gradients(self):
    dce(self)
    graph = self.fx_tracer.graph
    for node in graph.find_nodes(op="call_function", target=call_accumulate_grad):
        with graph.inserting_before(graph.output_node()):
            graph.call_function(flatten_layout, node.args[:1])


AutogradCompilerInstance.dce = with_contiguous_gradients
