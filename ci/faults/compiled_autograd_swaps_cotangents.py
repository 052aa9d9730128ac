"""compiled_autograd: a Function's backward is called with two cotangents of one shape in each other's place."""

from torch._dynamo.compiled_autograd import AutogradCompilerInstance

proxy_call_backward = AutogradCompilerInstance.proxy_call_backward


def swapped(self, cotangents, *args):
    cotangents = list(cotangents)
    shapes = [None if cotangent is None else str(cotangent.shape) for cotangent in cotangents]
    pairs = [(i, j) for j, shape in enumerate(shapes) for i in range(j) if shape and shape == shapes[i]]
    for i, j in pairs[:1]:
        cotangents[i], cotangents[j] = cotangents[j], cotangents[i]
    return proxy_call_backward(self, tuple(cotangents), *args)


AutogradCompilerInstance.proxy_call_backward = swapped
