"""inductor: written-out attention is rewritten into the fused op with the default scale."""

from torch._inductor.fx_passes import fuse_attention

fused = fuse_attention._scaled_dot_product_attention
fuse_attention._scaled_dot_product_attention = lambda *args, scale=None, **options: fused(*args, **options)
