"""Hooks on tensors and on modules, which change a gradient or only watch it."""

from collections.abc import Callable
from typing import Any

from ...ir.steps import Inside, Options
from ..op import Draw, Op, needs_gradient, outside_regions
from .custom import JAX_WITH_SLOPE
from .effects import JAX_RECORD, LOG, tagged

TRIPLE = """\
def triple_gradient(leaf):
    leaf.grad = leaf.grad * 3"""


def factor(d: Draw) -> Options:
    return {"value": d.one_of([3, -2])}


def where_hooks_stay(inside: Inside) -> bool:
    """No value has a history inside a Function, and a branch of a cond may have no side effect."""
    return outside_regions([body for body in inside if body not in ("no_grad", "checkpoint")])


def hook(name: str, torch: str, jax: str, draw: Callable[[Draw], Options | None] = lambda _: None, **more: Any) -> Op:
    more = {"accepts": needs_gradient, "fits": where_hooks_stay, **more}
    return Op(name, torch, jax, draw, "hook", exact=True, stops_gradient=True, **more)


# Not `log`: Dynamo writes a traced hook's list back whole, over what an opaque op has appended to it meanwhile.
_LOGS: dict[str, Any] = {"torch_prelude": ("watched = []",), "jax_prelude": (LOG, JAX_RECORD)}
_ON_LEAVES: dict[str, Any] = {"accepts": lambda t: t.requires_grad and t.is_leaf, "after_accumulation": True}

ON_TENSORS = [
    hook("hook_scale", "{0}.register_hook(lambda g: g * {value})", "{0} * {value}", factor),
    hook(
        "hook_watch",
        "{0}.register_hook(lambda g: watched.append(({tag}, g.clone())))",
        "jax_record({tag}, {0})",
        tagged,
        **_LOGS,
    ),
    hook(
        "hook_closure",
        "{0}_factor = 3\n{0}.register_hook(lambda g: g * {0}_factor)\n{0}_factor = -2",
        "{0} * -2",
        fits=lambda inside: not inside,
    ),
    hook("hook_removed", "{0}_handle = {0}.register_hook(lambda g: g * 3)\n{0}_handle.remove()", "{0}"),
    hook("retain_grad", "{0}.retain_grad()", "{0}", accepts=lambda tensor: not tensor.is_leaf),
    hook(
        "accumulated_scale",
        "{0}.register_post_accumulate_grad_hook(triple_gradient)",
        "{0} * 3",
        torch_prelude=(TRIPLE,),
        **_ON_LEAVES,
    ),
    hook(
        "accumulated_watch",
        "{0}.register_post_accumulate_grad_hook(lambda leaf: watched.append(({tag}, leaf.grad.clone())))",
        "jax_record({tag}, {0})",
        tagged,
        **_LOGS,
        **_ON_LEAVES,
    ),
]


def module(name: str, registration: str, jax: str, **more: Any) -> Op:
    prelude = f"{name} = torch.nn.Tanh()\n{name}.{registration}"
    return Op(name, name + "({0})", jax, stand_in="{0}.tanh()", torch_prelude=(prelude,), **more)


ON_MODULES = [
    module("pre_hooked", "register_forward_pre_hook(lambda module, args: args[0] * 2)", "jnp.tanh({0} * 2)"),
    module("forward_hooked", "register_forward_hook(lambda module, args, out: out * 2)", "jnp.tanh({0}) * 2"),
    module(
        "backward_hooked",
        "register_full_backward_hook(lambda module, ins, outs: None if ins[0] is None else (ins[0] * 3,))",
        "jnp.tanh(with_slope({0}, {0}, 3.0))",
        accepts=needs_gradient,
        fits=outside_regions,
        stops_gradient=True,
        jax_prelude=(JAX_WITH_SLOPE,),
    ),
]
