"""Forward mode and `torch.func`, inside the model. The caller's backward pass then takes a second derivative."""

import math
from typing import Any

from ....ir.steps import Options, Shape
from ....ops.definitions import some
from ....ops.op import Draw
from ...application import HigherOrder, one_of
from ...construct import Construct, Names
from ..extremes import EXTREMES
from ..families import SUBCLASSES

_DUAL = """\
with forward_ad.dual_level():
    {outs} = forward_ad.unpack_dual({body}(forward_ad.make_dual({0}.clone(), {tangent})))"""
# These have no rule for a transform, or would not mean under one what they mean in JAX.
_NOT_INSIDE = ("effect", "random", "custom_op", "own_op", "collective", "data_dependent", "cast", "function", "no_grad")
_NOT_INSIDE += ("cond", "scan", "while_loop", "map", "nested_compile_region", "associative_scan", "flex_attention")
_NOT_INSIDE += ("checkpoint", "allow_in_graph")
# Only reverse mode leaves out the padding row of an embedding.
_NOT_INSIDE += ("op:embedding",)
_SAVED_HOOKS: dict[str, Names] = {
    "torch.func refuses saved-tensor hooks": ["checkpoint", "saved_hooks", "outer_checkpoint", "outer_saved_hooks"]
}


def _is_small(shape: Shape) -> bool:
    """A Jacobian has the square of its elements."""
    return math.prod(shape) <= 12


def _with_tangent(form: str) -> Any:
    def spelling(x: str, tangent: str = "", **names: str) -> str:
        return form.format(x, tangent=tangent or f"2 * {x}", **names)

    return spelling


def _draw_tangent(d: Draw) -> None:
    d.operand(d.shape)


def _vmap(library: str, keyword: str) -> Any:
    def spelling(*batches: str, body: str, outs: str, closed: str, dim: int = 0, last: bool = False) -> str:
        options = f", in_{keyword}={dim}" * bool(dim) + f", out_{keyword}=-1" * last
        return f"{outs} = {library}.vmap({body}{options})({', '.join(batches)})"

    return spelling


def _draw_vmap(d: Draw) -> Options:
    if d.flag():
        d.operand(d.shape)
    return some(d, dim=[-1] * (d.rank > 1), last=[True])


def _transform(name: str, doc: str, derivatives: Any = (), **more: Any) -> HigherOrder:
    conflicts = {**(_SAVED_HOOKS if "reverse_mode" in derivatives else {}), **more.pop("conflicts", {})}
    return HigherOrder(
        name,
        doc,
        phrase="forward_ad" if name == "dual" else f"torch.func.{name.removeprefix('inner_')}",
        variant_of="transform",
        conflicts=conflicts,
        not_inside=_NOT_INSIDE,
        derivatives=derivatives,
        **more,
    )


def _of_body(name: str, *derivatives: str, of_sum: bool = False, **more: Any) -> HigherOrder:
    """One that both libraries spell `NAME(body)(operand)`."""
    torch, jax = (f"{{outs}} = {library}.{name}({{body}})({{0}})" for library in ("torch.func", "jax"))
    doc, returning = f"`torch.func.{name}`" + " of the body's sum" * of_sum, "{}.sum()" if of_sum else "{}"
    return _transform(
        name, doc, derivatives, torch=torch, jax=jax, returning=returning, jax_returning=returning, **more
    )


_JAX_JVP = _with_tangent("{outs} = jax.jvp({body}, ({0},), ({tangent},))")
_FORWARD: dict[str, Any] = {
    "derivatives": ["forward_mode"],
    "jax": _JAX_JVP,
    "draw": _draw_tangent,
    "operands": range(1, 3),
    "outs": 2,
}
TRANSFORMS = [
    _transform(
        "jvp",
        "`torch.func.jvp`",
        rate=3,
        companions=["ruled_function"],
        torch=_with_tangent("{outs} = torch.func.jvp({body}, ({0},), ({tangent},))"),
        **_FORWARD,
    ),
    _transform(
        "dual",
        "Dual tensors of `torch.autograd.forward_ad`",
        rate=1,
        companions=["ruled_function"],
        imports=["from torch.autograd import forward_ad"],
        torch=_with_tangent(_DUAL),
        # A Function's forward switches forward mode off.
        not_within=["forward"],
        conflicts={"forward mode is off there": ["reentrant", "new_inference_mode"]},
        **_FORWARD,
    ),
    _transform(
        "vjp",
        "`torch.func.vjp`, with a cotangent that depends on the value",
        derivatives=["reverse_mode"],
        rate=1,
        torch="{out0}, pullback = torch.func.vjp({body}, {0})\n({out1},) = pullback({out0}.cos())",
        jax="{out0}, pullback = jax.vjp({body}, {0})\n({out1},) = pullback(jnp.cos({out0}))",
        outs=2,
    ),
    _of_body("grad", "reverse_mode", of_sum=True),
    _of_body("jacfwd", "forward_mode", accepts=_is_small),
    _of_body("jacrev", "reverse_mode", accepts=_is_small),
    _of_body("hessian", "forward_mode", "reverse_mode", of_sum=True, accepts=_is_small, rate=1),
    _transform(
        "inner_vmap",
        "`torch.vmap` of one or two operands, over their first or last dimension",
        rate=2,
        torch=_vmap("torch", "dims"),
        jax=_vmap("jax", "axes"),
        accepts=bool,
        draw=_draw_vmap,
        operands=range(1, 3),
        options={"dim": [-1], "last": [True]},
        variables=lambda operands, dim=0, **_: [(position, [dim]) for position in range(operands)],
    ),
]
CONSTRUCTS = [
    Construct(
        "transform",
        "Any of the following, around a generated body that may close over values and hold further transforms",
        properties=["inexact", "slow", "spoils_process"],
        rate=4,
        weight=0,
        generate=one_of(TRANSFORMS),
        not_on_pipelines=["torchscript"],
        conflicts={
            "its body must keep one dtype": ["autocast", "mixed_dtypes"],
            "a subclass has no rule for it": SUBCLASSES,
            "a subgradient at a tie would be an output": [each.name for each in EXTREMES],
            "the partitioner saves what it gives by design": ["recompute"],
        },
    ),
    *TRANSFORMS,
]
