"""compiled_autograd: when two gradients meet, the second replaces the first."""

from torch._dynamo.compiled_autograd import AutogradCompilerInstance

AutogradCompilerInstance.accumulate = lambda self, old, new: new
