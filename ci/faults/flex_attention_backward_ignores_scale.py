"""aot: the backward of `flex_attention` takes the scale to be 1."""

from torch._higher_order_ops.flex_attention import FlexAttentionAutogradOp

backward = FlexAttentionAutogradOp.backward


def unscaled(ctx, *grads):
    ctx.scale = 1.0
    return backward(ctx, *grads)


FlexAttentionAutogradOp.backward = staticmethod(unscaled)
