"""compiled_autograd: dead-code elimination removes an op that is there only for its side effect."""

from torch._dynamo.compiled_autograd import AutogradCompilerInstance

dce = AutogradCompilerInstance.dce


def overeager(self):
    for node in list(self.fx_tracer.graph.nodes):
        schema = getattr(node.target, "_schema", None)
        if schema and not schema.returns and not schema.is_mutable and not schema.name.startswith("aten::"):
            self.fx_tracer.graph.erase_node(node)
    dce(self)


AutogradCompilerInstance.dce = overeager
