"""compiled_autograd: a hook on a tensor is never called."""

from torch._dynamo.compiled_autograd import AutogradCompilerInstance

AutogradCompilerInstance.tensor_pre_hook = lambda self, inputs, hook_id, i: inputs
