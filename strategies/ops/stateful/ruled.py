"""Functions with their own rules for forward mode and `vmap`. No rule is the true derivative, so ignoring it shows."""

from ..op import Draw, Op

_FUNCTION = """\
class {name}(torch.autograd.Function):
{batching}

    @staticmethod
    def forward({operands}):
        return {value}

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward({kept})
        ctx.save_for_forward({kept})

    @staticmethod
    def jvp(ctx, *tangents):
        return sum(tangent * slope for tangent, slope in zip(tangents, {slopes}))

    @staticmethod
    def backward(ctx, g):
        return tuple(g * slope for slope in {slopes})"""
_GENERATED = "    generate_vmap_rule = True"
_OWN = """\
    @staticmethod
    def vmap(info, in_dims, x):
        return {name}.apply(x.movedim(in_dims[0], -1)), x.dim() - 1"""

_JAX = """\
@jax.custom_jvp
def jax_{name}({operands}):
    return {value}


@jax_{name}.defjvp
def jax_{name}_jvp(inputs, tangents):
    output = jax_{name}(*inputs)
    saved = [{kept}]
    return output, sum(tangent * slope for tangent, slope in zip(tangents, {slopes}))"""


def ruled(name: str, operands: list[str], value: str, kept: str, slopes: str, batching: str) -> Op:
    """`slopes` is a list, with the derivative that the rules claim for each operand, of the `saved` tensors."""
    function, places = name.title().replace("_", ""), ", ".join(f"{{{at}}}" for at in range(len(operands)))
    shared = {"operands": ", ".join(operands), "kept": kept}
    torch = _FUNCTION.format(
        name=function,
        batching=batching.format(name=function),
        value=value.format("torch"),
        slopes=slopes.replace("saved", "ctx.saved_tensors"),
        **shared,
    )

    def draw(d: Draw) -> None:
        for _ in operands[1:]:
            d.operand(d.shape)

    return Op(
        name,
        f"{function}.apply({places})",
        f"jax_{name}({places})",
        draw,
        stops_gradient=True,
        torch_prelude=(torch,),
        jax_prelude=(_JAX.format(name=name, value=value.format("jnp"), slopes=slopes, **shared),),
    )


OPS = [
    ruled("keeps_input", ["x"], "{}.sin(x)", "*inputs", "[3 * saved[0]]", _GENERATED),
    ruled("keeps_output", ["x"], "{}.cos(x)", "output", "[2 * saved[0]]", _OWN),
    ruled("keeps_both", ["x", "y"], "x * y", "*inputs", "[3 * saved[1], -2 * saved[0]]", _GENERATED),
]
