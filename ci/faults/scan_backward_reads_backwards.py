"""aot: the backward of `scan` takes the cotangents of its steps in the wrong order."""

from torch._higher_order_ops.scan import ScanAutogradOp

backward = ScanAutogradOp.backward
ScanAutogradOp.backward = staticmethod(lambda ctx, *grads: backward(ctx, *grads[:-1], grads[-1].flip(0)))
