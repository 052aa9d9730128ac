"""Ops with a size inside that depends on the data. Each result has a fixed shape again, so JAX can use a mask."""

from typing import Any

from ...ir.steps import Options
from ..op import Draw, Op

# Data have three decimals, so none of them, and no sum of them, is at this boundary.
_ROWS = "{0}.flatten(1).sum(1) > 0.0005"
_JAX_ROWS = "({0}.reshape(len({0}), -1).sum(1) > 0.0005).reshape(-1, *[1] * ({0}.ndim - 1))"
_COUNT = "({0} > 0.0005).sum() % len({0})"
# What happens to the part that is selected. It may be empty.
_CHANGES = {"sine": "{0}.sin()", "square": "({0} * {0})", "same": "{0}", "centred": "({0} - {0}.sum(-1, keepdim=True))"}
_JAX_CHANGES = {**_CHANGES, "sine": "jnp.sin({0})", "centred": "({0} - {0}.sum(-1, keepdims=True))"}

_ROUTED = """\
def routed(x, chosen, expert):
    (rows,) = chosen.nonzero(as_tuple=True)
    return x.index_add(0, rows, expert(x[rows]).to(x.dtype))"""

_LEADING = """\
def leading(x, count):
    count = count.item()
    torch._check(count >= 0)
    torch._check(count <= len(x))
    return x.split([count, len(x) - count])"""


def _changing(d: Draw) -> Options:
    return {"change": d.one_of([name for name in _CHANGES if name != "centred" or d.rank > 1])}


def _with_weight(d: Draw) -> Options:
    d.operand(d.shape[-1:] * 2)
    return _changing(d)


def sized(name: str, torch: str, jax: str, draw: Any = _changing, **more: Any) -> Op:
    """In both spellings, `<<...>>` is the change applied to what it encloses."""

    def spelling(form: str, changes: dict[str, str]) -> Any:
        before, _, rest = form.partition("<<")
        inner, _, after = rest.partition(">>")
        return lambda *args, change: (before + changes[change].replace("{0}", inner) + after).format(*args)

    return Op(name, spelling(torch, _CHANGES), spelling(jax, _JAX_CHANGES), draw, **more)


OPS = [
    sized(
        "masked_sum",
        "<<{0}[{0} > 0.0005]>>.sum()",
        "jnp.where({0} > 0.0005, <<{0}>>, 0).sum()",
        lambda d: {"change": d.one_of(["sine", "square", "same"])},
        min_rank=1,
    ),
    sized("selected_rows", f"<<{{0}}[{_ROWS}]>>.sum(0)", f"jnp.where({_JAX_ROWS}, <<{{0}}>>, 0).sum(0)", min_rank=2),
    sized(
        "routed_rows",
        f"routed({{0}}, {_ROWS}, lambda rows: <<(rows @ {{1}})>>)",
        f"{{0}} + jnp.where({_JAX_ROWS}, <<({{0}} @ {{1}})>>, 0)",
        _with_weight,
        min_rank=2,
        torch_prelude=(_ROUTED,),
    ),
    sized(
        "split_by_count",
        f"(lambda head, tail: torch.cat([<<head>>, -tail]))(*leading({{0}}, {_COUNT}))",
        f"jnp.where((jnp.arange(len({{0}})) < {_COUNT}).reshape(-1, *[1] * ({{0}}.ndim - 1)), <<{{0}}>>, -{{0}})",
        min_rank=1,
        torch_prelude=(_LEADING,),
    ),
    sized(
        "repeated_rows",
        f"<<{{0}}.repeat_interleave(({_ROWS}) + 1, 0)>>.sum(0)",
        f"(({_JAX_ROWS} + 1) * <<{{0}}>>).sum(0)",
        min_rank=2,
    ),
]
