"""Ops that a compiler cannot treat as plain arithmetic: random draws, casts, branches, globals and graph breaks."""

from ...ir.steps import Inside
from ..op import Op, by_form, form_among, outside_regions


def in_a_forward(inside: Inside) -> bool:
    """The partitioner may draw a backward's numbers early, which changes their order and is no bug."""
    return "backward" not in inside


_DRAW = "torch.rand({0}.shape, dtype={0}.dtype, device={0}.device)"

RANDOM = [
    Op("times_rand", "{0} * " + _DRAW, None, fits=in_a_forward, stand_in="{0} * {0}.new_ones({0}.shape)"),
    # These two fill their noise in the order of memory, and strides inside a compiled graph are unsettled.
    Op("dropout", "F.dropout({0}.contiguous())", None, fits=in_a_forward, stand_in="{0}.contiguous() * 2"),
    Op(
        "rrelu",
        "F.rrelu({0}.contiguous(), training=True)",
        None,
        fits=in_a_forward,
        stand_in="F.leaky_relu({0}.contiguous())",
    ),
    Op("unused_draw", _DRAW, "", kind="mark", fits=in_a_forward),
]


def cast(dtype: str) -> Op:
    # Up to 2.14 at least, PyTorch rounds to float32 first, in both passes. The noise runs allow for either way.
    jax = f"{{0}}.astype('float32').astype('{dtype}').astype('float32').astype('float64')"
    return Op(f"via_{dtype}", f"{{0}}.to(torch.{dtype}).to({{0}}.dtype)", jax, stops_gradient=True)


CASTS = [cast("bfloat16"), cast("float16"), cast("float8_e5m2")]

BRANCHES = [
    Op("by_requires_grad", "{0} * (3 if {0}.requires_grad else 2)", None, fits=outside_regions, exact=True),
    Op(
        "by_contiguity",
        "{0} * (3 if {0}.is_contiguous() else 2)",
        None,
        min_rank=1,
        fits=lambda inside: "backward" in inside,
        exact=True,
    ),
]

_HOLDERS = """\
class Settings:
    shared = 3


FACTOR, settings, table = 3, Settings(), {"factors": [3]}
settings.own = 3"""
# Dynamo guards each in another way.
_READS = {
    "global": "{0} * FACTOR",
    "attribute": "{0} * settings.own",
    "class_attribute": "{0} * settings.shared",
    "item": '{0} * table["factors"][0]',
    "branch": "({0} * 3 if FACTOR == 3 else -{0})",
}
# Sets them all, in the module of the model.
SET_GLOBALS = 'globals()["FACTOR"] = settings.own = Settings.shared = table["factors"][0] = {}'
GLOBALS = [Op("times_global", by_form(_READS), "{0} * 3", form_among(_READS), exact=True, torch_prelude=(_HOLDERS,))]

BREAKS = [Op("graph_break", "torch._dynamo.graph_break()", "", kind="mark", exact=True)]
