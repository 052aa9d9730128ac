"""Loss functions. Class labels and weights are options; a target that may have a gradient is an operand."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ...ir.steps import Option, Options
from ..definitions import Array, Ints, called, defined, some
from ..op import Draw, Op
from .norms import pairwise_distance

if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    import numpy as np


def reduced(losses: Array, reduction: str) -> Array:
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def hinge(x: Array) -> Array:
    return jnp.where(x > 0, x, 0.0)


def mse_loss(x: Array, y: Array, *, reduction: str = "mean") -> Array:
    return reduced((x - y) ** 2, reduction)


def smooth_l1_loss(x: Array, y: Array, *, beta: float = 1.0, reduction: str = "mean") -> Array:
    distance = (x - y) * jnp.sign(x - y)
    return reduced(jnp.where(distance < beta, (x - y) ** 2 / (2 * beta or 1), distance - beta / 2), reduction)


def l1_loss(x: Array, y: Array, *, reduction: str = "mean") -> Array:
    return smooth_l1_loss(x, y, beta=0, reduction=reduction)


def huber_loss(x: Array, y: Array, *, delta: float = 1.0, reduction: str = "mean") -> Array:
    return delta * smooth_l1_loss(x, y, beta=delta, reduction=reduction)


def bce_with_logits(
    x: Array, y: Array, *, weight: Ints = (1,), pos_weight: Ints = (1,), reduction: str = "mean"
) -> Array:
    y = jax.nn.sigmoid(y)
    likelihood = np.squeeze(pos_weight) * y * jax.nn.log_sigmoid(x) + (1 - y) * jax.nn.log_sigmoid(-x)
    return reduced(-np.squeeze(weight) * likelihood, reduction)


def bce(x: Array, y: Array, *, weight: Ints = (1,), reduction: str = "mean") -> Array:
    return bce_with_logits(jnp.sin(x), y, weight=weight, reduction=reduction)


def kl_div(x: Array, y: Array, *, log_target: bool = False, reduction: str = "mean") -> Array:
    y = y * y / (y * y + 1) + 0.1
    losses = jnp.exp(y) * (y - x) if log_target else y * (jnp.log(y) - x)
    return reduced(losses, reduction) / (len(x) if reduction == "batchmean" and x.ndim else 1)


def poisson_nll_loss(x: Array, y: Array, *, full: bool = False, reduction: str = "mean") -> Array:
    y = y * y + 0.1003
    stirling = jnp.where(y > 1, y * jnp.log(y) - y + jnp.log(2 * np.pi * y) / 2, 0.0)
    return reduced(jnp.exp(x) - y * x + full * stirling, reduction)


def signs(y: Array) -> Array:
    return jnp.where(y > 0, 1.0, -1.0)


def soft_margin_loss(x: Array, y: Array, *, reduction: str = "mean") -> Array:
    return reduced(jax.nn.softplus(-signs(y) * x), reduction)


def hinge_embedding_loss(x: Array, y: Array, *, margin: float, reduction: str = "mean") -> Array:
    return reduced(jnp.where(y > 0, x, hinge(margin - x)), reduction)


def margin_ranking_loss(x: Array, y: Array, order: Array, *, margin: float, reduction: str = "mean") -> Array:
    return reduced(hinge(margin - signs(order) * (x - y)), reduction)


def triplet_margin_loss(
    x: Array, near: Array, far: Array, *, margin: float, p: float = 2, swap: bool = False, reduction: str = "mean"
) -> Array:
    away = pairwise_distance(x, far, p=p)
    away = jnp.minimum(away, pairwise_distance(near, far, p=p)) if swap else away
    return reduced(hinge(margin + pairwise_distance(x, near, p=p) - away), reduction)


def class_loss(
    x: Array,
    *,
    logits: bool,
    target: Ints,
    weight: Ints = (),
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Array:
    x, classes = jnp.moveaxis(jax.nn.log_softmax(x, 1) if logits else x, 1, -1), np.arange(x.shape[1])
    labels = np.reshape(target, (*x.shape[:-1], 1))
    weights = (labels != ignore_index) * np.array(weight or [1.0])
    chosen = (labels == classes) * weights
    losses = -(x * ((1 - label_smoothing) * chosen + label_smoothing / len(classes) * weights)).sum(-1)
    return losses.sum() / chosen.sum() if reduction == "mean" else reduced(losses, reduction)


def soft_cross_entropy(
    x: Array, y: Array, *, weight: Ints = (1,), label_smoothing: float = 0.0, reduction: str = "mean"
) -> Array:
    y = jax.nn.softmax(y, 1) * (1 - label_smoothing) + label_smoothing / x.shape[1]
    return reduced(-(jnp.moveaxis(jax.nn.log_softmax(x, 1) * y, 1, -1) * np.array(weight)).sum(-1), reduction)


def multi_margin_loss(
    x: Array, *, target: Ints, margin: float, p: int = 1, weight: Ints = (), reduction: str = "mean"
) -> Array:
    chosen = np.array(target)[:, None] == np.arange(x.shape[1])
    losses = (hinge(margin - (x * chosen).sum(1, keepdims=True) + x) ** p * ~chosen).mean(1)
    return reduced(losses * (np.take(weight, target) if weight else 1), reduction)


def multilabel_margin_loss(x: Array, *, target: Ints, reduction: str = "mean") -> Array:
    labels = np.reshape(target, x.shape)
    counts = ((labels >= 0).cumprod(1)[..., None] * (labels[..., None] == np.arange(x.shape[1]))).sum(1)
    pairs = counts[:, :, None] * (counts == 0)[:, None, :]
    return reduced((hinge(1 - x[:, :, None] + x[:, None, :]) * pairs).sum((1, 2)) / x.shape[1], reduction)


def weights(d: Draw, count: int) -> list[Option]:
    return [tuple(d.one_of([2, 1, 3]) for _ in range(min(count, 8)))]


def labels(d: Draw, **unusual: Sequence[Option]) -> Options:
    classes = d.shape[1]
    target = d.integers(math.prod(d.shape) // classes, classes)
    return {"target": target, **some(d, weight=weights(d, classes), **unusual)}


def ignoring(d: Draw) -> Options:
    options: Any = labels(d)
    return options | some(d, ignore_index=options["target"][:1])


def label_lists(d: Draw) -> Options:
    return {"target": tuple(label - 1 for label in d.integers(math.prod(d.shape), d.shape[1] + 1))}


def margin(d: Draw) -> Options:
    return {"margin": d.one_of([1.0003, 0.3003])}


def criterion(
    name: str,
    meaning: Callable[..., Any],
    operands: Sequence[str] = ("{0}", "{1}"),
    options: Callable[[Draw], Options] = lambda _: {},
    function: str = "",
    **more: Any,
) -> Op:
    def draw(d: Draw) -> Options:
        for position in (1, 2):
            if f"{{{position}}}" in "".join(operands):
                d.operand(d.shape)
        return some(d, reduction=["none", "sum"]) | options(d)

    tensors = {key: f"{{0}}.new_tensor({{{key}}})" for key in ("weight", "pos_weight")}
    return defined(name, called(f"F.{function or name}", *operands, **tensors), meaning, draw, **more)


_SIGNS = "({%d} > 0).to({0}.dtype) * 2 - 1"
_LABELS = "torch.tensor({target}, device={0}.device)"
_CLASSES = ("{0}", _LABELS + ".view_as({0}[:, 0])")

OPS = [
    criterion("mse_loss", mse_loss),
    criterion("l1_loss", l1_loss),
    criterion("smooth_l1_loss", smooth_l1_loss, options=lambda d: some(d, beta=[0.5, 2.0, 0.0])),
    criterion("huber_loss", huber_loss, options=lambda d: some(d, delta=[0.5, 2.0]), lacks="mixed_dtypes"),
    criterion(
        "binary_cross_entropy",
        bce,
        ("{0}.sin().sigmoid()", "{1}.sigmoid()"),
        lambda d: some(d, weight=weights(d, d.shape[-1])),
        min_rank=1,
    ),
    criterion(
        "binary_cross_entropy_with_logits",
        bce_with_logits,
        ("{0}", "{1}.sigmoid()"),
        lambda d: some(d, weight=weights(d, d.shape[-1]), pos_weight=weights(d, d.shape[-1])),
        min_rank=1,
    ),
    criterion(
        "kl_div",
        kl_div,
        ("{0}", "{1} * {1} / ({1} * {1} + 1) + 0.1"),
        lambda d: some(d, log_target=[True], reduction=["batchmean"]),
    ),
    criterion("poisson_nll_loss", poisson_nll_loss, ("{0}", "{1} * {1} + 0.1003"), lambda d: some(d, full=[True])),
    criterion("soft_margin_loss", soft_margin_loss, ("{0}", _SIGNS % 1)),
    criterion("hinge_embedding_loss", hinge_embedding_loss, ("{0}", _SIGNS % 1), margin),
    criterion("margin_ranking_loss", margin_ranking_loss, ("{0}", "{1}", _SIGNS % 2), margin),
    criterion(
        "triplet_margin_loss",
        triplet_margin_loss,
        ("{0}", "{1}", "{2}"),
        lambda d: margin(d) | some(d, p=[1, 3], swap=[True]),
        min_rank=1,
    ),
    criterion(
        "nll_loss",
        class_loss,
        # With four dimensions, eager's backward refuses other strides.
        ("{0}.contiguous()", _CLASSES[1]),
        ignoring,
        given={"logits": False, "label_smoothing": 0},
        ranks=(2, 3, 4),
    ),
    criterion(
        "cross_entropy",
        class_loss,
        _CLASSES,
        lambda d: ignoring(d) | some(d, label_smoothing=[0.25]),
        given={"logits": True},
        ranks=(2, 3, 4),
    ),
    criterion(
        "soft_cross_entropy",
        soft_cross_entropy,
        ("{0}", "{1}.softmax(1)"),
        lambda d: some(d, weight=weights(d, d.shape[1]), label_smoothing=[0.25]),
        "cross_entropy",
        ranks=(2, 3),
    ),
    criterion(
        "multi_margin_loss",
        multi_margin_loss,
        # Eager's backward refuses other strides.
        ("{0}.contiguous()", _LABELS),
        lambda d: margin(d) | labels(d, p=[2]),
        ranks=(2,),
        lacks="create_graph bfloat16 float16",
    ),
    criterion(
        "multilabel_margin_loss",
        multilabel_margin_loss,
        ("{0}", _LABELS + ".view_as({0})"),
        label_lists,
        ranks=(2,),
        ties=True,
        lacks="create_graph bfloat16 float16",
    ),
]
