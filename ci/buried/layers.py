"""Layers that PyTorch 2.14.1 compiles wrongly, each named by its known finding and given the layer that it wraps."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Around(nn.Module):
    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner


class RunningCentre(Around):
    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        self.register_buffer("centre", torch.randn(128))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.inner(x + self.centre)
        self.centre.mul_(0.9)
        return hidden


class CeilPool(Around):
    def forward(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(x, 3, 2, ceil_mode=True)


class Zoom(Around):
    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(self.inner(x), scale_factor=1.1, mode="bilinear")


class SoftmaxOverHeads(Around):
    def forward(self, x: Tensor, **_: Any) -> Tensor:
        q, k, v = self.inner.qkv(x).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4).contiguous()
        mixed = (q @ k.transpose(-2, -1) / 4.0).softmax(1) @ v
        return self.inner.proj(mixed.transpose(1, 2).flatten(2))


class LowRankAdapter(Around):
    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        self.down, self.up = nn.Parameter(torch.randn(32, 4) / 8), nn.Parameter(torch.randn(4, 32) / 8)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, 1)
        return torch.add(rows @ self.down @ self.up, self.inner(rows), alpha=0.5).view_as(x)


class MaxGate(Around):
    def forward(self, x: Tensor) -> Tensor:
        hidden = self.inner(x)
        return hidden * F.gelu(hidden).amax(-1, keepdim=True)


class BoostWindows(Around):
    def forward(self, x: Tensor) -> Tensor:
        hidden = self.inner(x) + 1
        hidden.unfold(-1, 2, 4).mul_(2)
        return hidden


class ScaledByHook(Around):
    def forward(self, x: Tensor) -> Tensor:
        hidden = self.inner(x) * 2
        scale = hidden.detach().sigmoid()
        hidden.register_hook(lambda grad: grad * scale)
        scale = scale + 1
        return hidden.tanh()


class _Quantize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[int, Tensor, Tensor]:
        values, residual = x.tanh(), x * 0.5
        ctx.mark_non_differentiable(residual)
        return 8, values, residual

    @staticmethod
    def backward(ctx: Any, _: None, of_values: Tensor, of_residual: Tensor) -> Tensor:
        return of_values + 3 * of_residual


class StraightThrough(Around):
    def forward(self, x: Tensor) -> Tensor:
        _, values, residual = _Quantize.apply(self.inner(x))
        return values + residual


class Routed(Around):
    def forward(self, x: Tensor) -> Tensor:
        hidden = self.inner(x) * 2
        both = torch.cat([hidden, x], 0)
        hidden.index_add_(0, torch.tensor([1, 0, 1, 1]), x)
        return both[:4] * hidden


class Bug(NamedTuple):
    host: str
    path: str
    layer: type[Around]
    precision: str = "float32"


BUGS = {
    "recomputed-from-mutated-input": Bug("gpt2", "transformer.h.1.mlp.act", RunningCentre),
    "avg-pool-overhang": Bug("resnet", "maxpool", CeilPool),
    "interpolation-keeps-length": Bug("resnet", "layer3.0.act2", Zoom),
    "attention-softmax-dim": Bug("vit", "blocks.1.attn", SoftmaxOverHeads),
    "matmul-add-drops-alpha": Bug("llama", "model.layers.1.self_attn.v_proj", LowRankAdapter),
    "low-precision-extremum-nan": Bug("vit", "blocks.0.mlp.act", MaxGate, "bfloat16"),
    "unfold-write-zeroes-rest": Bug("bert", "bert.encoder.layer.1.intermediate.dense", BoostWindows),
    "hook-closure-frozen": Bug("llama", "model.layers.0.mlp.up_proj", ScaledByHook),
    "non-tensor-result-shifts-marks": Bug("gpt2", "transformer.h.0.attn.c_proj", StraightThrough),
    "scatter-overwrites-cat": Bug("vit", "blocks.1.norm2", Routed),
}
