"""dynamo: a traced autograd.Function hands two gradients of one shape to each other's argument."""

from torch._dynamo.output_graph import OutputGraph

call_user_compiler = OutputGraph.call_user_compiler


def swapped(self, module, *args, **kwargs):
    for name, backward in module.named_children():
        if name.startswith("bwd_body"):
            output = backward.graph.output_node()
            gradients = list(output.args[0])
            shapes = [gradient and gradient.meta["example_value"].shape for gradient in gradients]
            pairs = [
                (i, j) for j, shape in enumerate(shapes) for i in range(j) if shape is not None and shape == shapes[i]
            ]
            for i, j in pairs[:1]:
                gradients[i], gradients[j] = gradients[j], gradients[i]
            output.args = (tuple(gradients),)
            backward.recompile()
    return call_user_compiler(self, module, *args, **kwargs)


OutputGraph.call_user_compiler = swapped
