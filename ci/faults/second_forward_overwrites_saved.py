"""aot: a compiled forward saves into the memory of the call before, whose backward may be still to come."""

import weakref

from torch.autograd.function import FunctionCtx

save_for_backward = FunctionCtx.save_for_backward
latest = weakref.WeakKeyDictionary()


def sharing(ctx, *tensors):
    if type(ctx).__name__ == "CompiledFunctionBackward":
        for old, new in zip(latest.get(type(ctx), ()), tensors, strict=False):
            if not old.requires_grad and old.shape == new.shape and old.is_contiguous() and old._base is None:
                old.data.copy_(new)
        latest[type(ctx)] = tensors
    save_for_backward(ctx, *tensors)


FunctionCtx.save_for_backward = sharing
